import pytest
from msgspec.structs import replace

from packtrain.planning.copies import ATTACH_S, longest_lengthened, plan_or_lengthen, plan_or_share
from packtrain.planning.placement import plan_with_nodes_renamed
from packtrain.planning.planner import make_plan
from packtrain.planning.values.plan import Placement, Rule
from packtrain.units import GB, MB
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


@pytest.mark.parametrize(("free_on_desk", "is_lengthened"), [(0.1, False), (1, True), (8, False)])
def test_a_copy_in_use_is_lengthened_only_if_that_fits_and_a_second_does_not(free_on_desk, is_lengthened):
    copy = make_plan(MODEL, pool(MODEL, local=[cpu(1)], desk=[gpu(16)]), Placement(context_length=4096))
    desk = replace(gpu(16), free_bytes=int(free_on_desk * GB))
    sites, placement = pool(MODEL, local=[cpu(1)], desk=[desk]), Placement(context_length=8192)
    own = make_plan(MODEL, sites, placement)
    plan = plan_or_lengthen(MODEL, sites, placement, [copy], own)
    assert (plan is not own and plan.lengthens(copy)) == is_lengthened
    assert (longest_lengthened(MODEL, sites, copy) >= 8192) == (not plan.refusal) == (free_on_desk >= 1)


def test_a_plan_in_another_borrowers_names_is_the_one_that_it_would_have_made():
    def plan(first, second):
        sites = pool(MODEL, local=[cpu(8)], **{first: [gpu(8)], second: [gpu(8)]})
        return make_plan(MODEL, sites, Placement(((first, 2), (second, 1)), (Rule("blk.3.", second),)))

    swap = {"desk": "attic", "attic": "desk", "local": "local"}
    assert plan_with_nodes_renamed(plan("desk", "attic"), swap.get) == plan("attic", "desk")
