import pytest

from packtrain.planning.placement import satisfies, spelled_out, within
from packtrain.planning.planner import make_plan
from packtrain.planning.values.computers import devices_of
from packtrain.planning.values.plan import Placement, Rule
from packtrain.units import GB, MB
from tests.planning.pools import cpu, gpu, model_of, pool

MODEL = model_of([100 * MB] * 30, experts=True)
SITES = pool(MODEL, local=[cpu(8)], desk=[gpu(8)])
HALVES = (("local/CPU", 1), ("desk/CUDA0", 1))
RULES = (Rule("up_exps", "local/CPU"),)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, True),
        ({"split": (("DESK", 5), ("local", 5)), "run_on": "Local", "context_length": 2048}, True),
        ({"local_memory": 4 * GB}, True),
        ({"local_memory": 1 * GB}, False),
        ({"split": (("desk", 2), ("local", 1))}, False),
        ({"split": (("attic", 1),)}, False),
        ({"run_on": "desk"}, False),
        ({"context_length": 4096}, False),
        ({"kv_type": "q8_0"}, False),
        ({"batch": 64}, False),
        ({"excluded": ("desk/CUDA0",)}, False),
        ({"rules": RULES}, False),
    ],
)
def test_a_plan_satisfies_a_placement_that_it_does_not_contradict(chosen, expected):
    plan = make_plan(MODEL, SITES, Placement(HALVES, context_length=2048))
    assert satisfies(MODEL, plan, Placement(**chosen)) == expected


def test_a_plan_with_rules_is_not_the_split_without_them():
    plan = make_plan(MODEL, SITES, Placement(HALVES, RULES))
    assert satisfies(MODEL, plan, Placement(HALVES, RULES))
    assert not satisfies(MODEL, plan, Placement(HALVES))


def test_spilled_experts_count_as_using_a_device():
    plan = make_plan(MODEL, pool(MODEL, local=[cpu(8), gpu(2)]), Placement())
    assert satisfies(MODEL, plan, Placement())
    assert not satisfies(MODEL, plan, Placement(excluded=("local/CPU",)))


def test_wishes_adapt_to_the_devices_that_are_here():
    chosen = Placement((*HALVES, ("attic/CPU", 2)), (*RULES, Rule("exps", "attic/CPU")), "attic", batch=64)
    assert within(chosen, devices_of(SITES)) == Placement(HALVES, RULES, batch=64)
    assert within(Placement((("local/CPU", 0), ("attic/CPU", 1))), devices_of(SITES)) == Placement()


def test_short_names_are_spelled_out():
    chosen = Placement((("Local", 1), ("desk", 1)), (Rule("up_exps", "local"),))
    assert spelled_out(chosen, devices_of(SITES)) == Placement(HALVES, RULES)
