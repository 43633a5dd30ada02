import pytest

from packtrain.planning.copies import ATTACH_S, plan_or_share
from packtrain.planning.placement import plan_with_nodes_renamed
from packtrain.planning.planner import make_plan
from packtrain.planning.values.plan import Placement, Rule
from packtrain.units import MB
from tests.planning.pools import cpu, gpu, model_of, pool, speed

MODEL = model_of([100 * MB] * 30)


@pytest.mark.parametrize(
    ("here", "free_on_desk", "theirs", "ours", "is_shared"),
    [
        (cpu(16), 1, {}, {}, True),
        (cpu(16), 8, {}, {}, True),
        (cpu(1), 1, {"context_length": 512}, {}, True),
        (cpu(1), 8, {"context_length": 512}, {}, False),
        (gpu(8, profile=speed(2000)), 1, {}, {}, False),
        (cpu(16), 1, {}, {"run_on": "local"}, False),
        (cpu(16), 1, {}, {"excluded": ("desk/CUDA0",)}, False),
        (cpu(1), 8, {"kv_type": "q4_0"}, {}, False),
    ],
)
def test_a_copy_is_shared_if_it_suits_and_a_load_is_no_better(here, free_on_desk, theirs, ours, is_shared):
    copy = make_plan(MODEL, pool(MODEL, local=[cpu(1)], desk=[gpu(8)]), Placement(run_on="desk", **theirs))
    sites, placement = pool(MODEL, local=[here], desk=[gpu(free_on_desk)]), Placement(**ours)
    plan = plan_or_share(MODEL, placement, [copy], lambda: make_plan(MODEL, sites, placement))
    assert (plan.refusal, plan.cost.load_s == ATTACH_S) == (None, is_shared)


def test_a_plan_in_another_borrowers_names_is_the_one_that_it_would_have_made():
    def plan(first, second):
        sites = pool(MODEL, local=[cpu(8)], **{first: [gpu(8)], second: [gpu(8)]})
        return make_plan(MODEL, sites, Placement(((first, 2), (second, 1)), (Rule("blk.3.", second),)))

    swap = {"desk": "attic", "attic": "desk", "local": "local"}
    assert plan_with_nodes_renamed(plan("desk", "attic"), swap.get) == plan("attic", "desk")
