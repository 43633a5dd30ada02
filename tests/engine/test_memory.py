"""The plan's estimate, the dry run's figure and what the real engine allocates."""

import contextlib

import pytest

from packtrain.planning.values.computers import DeviceProfile, Tuning
from packtrain.units import MB
from tests.support.computers import Computer
from tests.support.random_models import KINDS, write_random_model

# With a long context these need hundreds of MB, most of it for the KV cache and the work buffers.
SIZES = {"layers": 6, "width": 512, "feed_forward": 1024, "vocabulary": 8192, "experts": 8, "state": 64}
HERE, THERE, THREE = "--split local=1", "--split desk=1", "--split local=1,desk=1,attic=1"


@pytest.fixture(scope="module")
def models(tmp_path_factory, starter):
    folder, sizes = tmp_path_factory.mktemp("models"), SIZES | {"context": 32768, "window": 256}
    paths = {kind: write_random_model(folder / f"{kind}.gguf", kind, **sizes) for kind in KINDS}
    parts = write_random_model(folder / "parts.gguf", "mixture-of-experts", parts=3, seed=1, **sizes)
    return paths | {"in parts": parts, "tied": starter}


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """A laptop and two sharers, by whether they measured flash attention as the faster.

    The laptop with it is so slow that the output layer goes to a sharer. The other keeps it, and repacks.
    """
    made = {}

    def pool(flash_attention):
        if flash_attention not in made:
            folder = tmp_path_factory.mktemp("pool")
            tuning = Tuning(flash_attention=flash_attention, repack=not flash_attention)
            here, there = (1e7, 1e12) if flash_attention else (1e12, 1e7)
            laptop, *sharers = (
                stack.enter_context(
                    Computer(name, folder / name, speed=DeviceProfile(weight_bytes_per_s=rate, tuning=tuning))
                )
                for name, rate in (("laptop", here), ("desk", there), ("attic", there))
            )
            made[flash_attention] = laptop, {f"{each.name}/CPU": each.lend_to(laptop) for each in sharers}
        return made[flash_attention]

    with contextlib.ExitStack() as stack:
        yield pool


def total(memory):
    return sum(memory.values())


def metered(sharer):
    """The gate holds the confirmed figure for a lease, or what was allocated if that is more."""
    [loan] = sharer.run("status").one("status")["loans"]
    return loan["bytes_by_device"]["CPU"]


@pytest.mark.parametrize(
    ("kind", "flash_attention", "options"),
    [
        ("dense", True, f"{THERE} --ctx 16k"),
        ("dense", False, f"{THREE} --ctx 16k"),
        ("dense", True, f"{THREE} --ctx 32k --kv-type q4_0 --batch 128"),
        ("dense", True, f"{THERE} --ctx 700 --rule token_embd=attic --rule ^output=desk"),
        ("mixture-of-experts", False, f"{THERE} --ctx 16k --rule exps=local"),
        (
            "in parts",
            True,
            rf"{HERE} --ctx 32k --kv-type q8_0 --rule blk\.[012]\..*exps=desk --rule exps=attic",
        ),
        ("sliding-window", True, f"{THREE} --ctx 32k --batch 2048"),
        ("sliding-window", False, f"{THERE} --ctx 32k --batch 64 --parallel 3"),
        ("hybrid", True, f"{THREE} --ctx 32k --batch 32 --parallel 32"),
        ("hybrid", False, f"{THREE} --ctx 8k --batch 1024"),
        ("tied", True, f"{HERE} --ctx 8k"),
        ("tied", False, f"{THREE} --ctx 8k"),
    ],
)
def test_no_figure_is_under_the_next_or_far_over_it(models, pools, kind, flash_attention, options):
    laptop, sharers = pools(flash_attention)
    fixed = ("--run-on", "local", "--threads", 1, "--temperature", 0, "--max-tokens", 40)
    chat = laptop.start("chat", models[kind], *options.split(), *fixed)
    try:
        devices, plan = chat.next("loaded")["devices"], chat.one("plan")
        chat.type("a " * 560)
        assert chat.next("done")["prompt_tokens"] > 560
        after_reply = {each["id"]: metered(sharers[each["id"]]) for each in devices if each["id"] in sharers}
    finally:
        chat.finish()

    assert plan["tuning"]["flash_attention"] == flash_attention
    for device in devices:
        estimate, confirmed = total(plan["memory"][device["id"]]), total(device["confirmed"])
        allocated = total(device["memory"])
        assert allocated <= confirmed <= allocated + max(0.05 * allocated, 64 * MB), device
        assert confirmed <= estimate <= confirmed + max(0.25 * confirmed, 32 * MB), device
        assert after_reply.get(device["id"], confirmed) == confirmed
