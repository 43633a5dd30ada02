"""Which loaded models stay, on made-up computers."""

from hypothesis import given, settings
from hypothesis import strategies as st

from packtrain.planning.beside import MOST_MODELS, Resident, displaced_by, is_nearly_as_good, plan_beside
from packtrain.planning.planner import make_plan
from packtrain.planning.values.plan import Placement
from packtrain.units import GB, MB
from tests.planning.pools import cpu, gpu, layers_of, model_of, pool

# About 6.5 GB.
MODEL = model_of([400 * MB] * 16)


def planned(sites, *residents, **placement):
    plan = plan_beside(MODEL, sites, Placement(**placement), residents)
    assert not plan.refusal
    return plan, displaced_by(plan, sites, Placement(**placement), residents)


def on_gpu(name, gb):
    return Resident(name, {"local/CUDA0": int(gb * GB)})


def test_a_model_is_not_pushed_off_the_gpu_to_keep_an_idle_one():
    plan, leaving = planned(pool(MODEL, local=[gpu(12), cpu(64)]), on_gpu("idle", 9))
    assert (layers_of(plan), leaving) == ([("local/CUDA0", 16)], ("idle",))


def test_the_chats_model_stays_while_both_fit_at_all():
    chosen = Resident("chat", {"local/CUDA0": 9 * GB}, is_chosen=True)
    idle = Resident("idle", {"local/CPU": GB})
    plan, leaving = planned(pool(MODEL, local=[gpu(12), cpu(64)]), chosen, idle)
    assert not leaving and plan.memory["local/CPU"].weights > 3 * GB
    assert planned(pool(MODEL, local=[gpu(12), cpu(2)]), chosen)[1] == ("chat",)


def test_it_takes_a_shorter_context_to_keep_one():
    sites = pool(MODEL, local=[gpu(12), cpu(64)])
    plan, leaving = planned(sites, on_gpu("idle", 4))
    assert not leaving and plan.options.context_length < planned(sites)[0].options.context_length


def test_only_those_in_its_way_make_room_and_the_weakest_claim_first():
    in_ram = Resident("oldest", {"local/CPU": 20 * GB})
    sites = pool(MODEL, local=[gpu(16), cpu(64)])
    assert planned(sites, on_gpu("newest", 6), on_gpu("older", 6), in_ram)[1] == ("older",)


def test_limits_cover_all_models_together():
    in_ram = Resident("idle", {"local/CPU": 5 * GB})
    assert planned(pool(MODEL, local=[gpu(12), cpu(64)]), in_ram, local_memory=10 * GB)[1] == ("idle",)
    limited = [each(24, allowance_bytes=10 * GB) for each in (gpu, cpu)]
    sites = pool(MODEL, local=[cpu(2)], desk=limited)
    assert planned(sites, Resident("idle", {"desk/CPU": 5 * GB}))[1] == ("idle",)
    tiny = [on_gpu(str(n), 0.01) for n in range(MOST_MODELS)]
    assert planned(pool(MODEL, local=[gpu(24), cpu(64)]), *tiny)[1] == (tiny[-1].name,)


def test_a_stock_server_holds_one_model():
    server = "10.0.0.2:50052"
    sites = pool(MODEL, local=[cpu(2)], **{server: [gpu(48)]})
    assert planned(sites, Resident("idle", {f"{server}/CUDA0": GB}, (server,)), run_on="local")[1] == (
        "idle",
    )


@settings(max_examples=25)
@given(st.integers(4, 24), st.lists(st.tuples(st.integers(0, 6), st.integers(0, 8)), max_size=3))
def test_what_stays_fits_beside_the_plan_which_is_never_much_slower(gpu_gb, sizes):
    sites = pool(MODEL, local=[gpu(gpu_gb), cpu(24)])
    residents = [
        Resident(str(n), {"local/CUDA0": a * GB, "local/CPU": b * GB}) for n, (a, b) in enumerate(sizes)
    ]
    plan, leaving = planned(sites, *residents)
    assert is_nearly_as_good(plan, make_plan(MODEL, sites, Placement()))
    for device in sites[0].devices:
        kept = sum(each.taken_bytes[device.id] for each in residents if each.name not in leaving)
        assert device.id not in plan.memory or kept + plan.memory[device.id].total <= device.free_bytes
