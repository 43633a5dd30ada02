import asyncio

import pytest

from packtrain.node import doctor
from packtrain.node.events import LoadProgress, LocalDevicesChanged
from packtrain.planning.values.plan import Placement
from packtrain.processes import probe
from packtrain.units import GB, MB
from tests.support.nodes import borrow, events_of, greedy, last_reply, load
from tests.support.waiting import eventually

BOTH = ("cuda", "vulkan")


async def names_and_advice(node):
    inventory = await node.local.measured(1)
    return [each.name for each in inventory.devices], events_of(node, LocalDevicesChanged)[-1].gpu_advice


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("crash-when-listed", "The CUDA driver crashed, so Vulkan is used"),
        ("crash", "CUDA0 (NVIDIA stand-in (simulated)) is not used. Its driver crashed"),
        ("wrong", "gave a wrong answer"),
    ],
)
async def test_vulkan_takes_over_from_a_failing_cuda(own_card, node, fault, said):
    own_card(backends=BOTH, fault_CUDA=fault)
    node.local.speeds.suspect(["CUDA0"])
    names, advice = await names_and_advice(node)
    assert names == ["Vulkan0", "CPU"]
    assert said in advice


async def test_the_doctor_tells_a_full_card_from_a_crash_and_remembers_one(own_card, node):
    async def faults():
        return [each.text for each in await doctor.examine_devices(node.local) if not each.is_fine]

    gpu = own_card(backends=BOTH, other_programs_bytes=2 * GB - 200 * MB, fault_CUDA="crash")
    assert await faults() == ["It is too full to be tried; close what uses it, and try again."]
    gpu.set(other_programs_bytes=0)
    assert await faults() == ["Its driver crashed; update it, then restart Packtrain."]
    node.local.speeds.suspect(["CUDA0"])
    await node.local.measured(1)
    [once_vulkan_has_taken_over] = await faults()
    assert "is not used. Its driver crashed" in once_vulkan_has_taken_over


async def test_a_driver_that_hangs_is_given_up_on(own_card, node, monkeypatch):
    own_card(fault_CUDA="hang")
    monkeypatch.setattr(probe, "KERNELS_DEADLINE_S", 1)
    node.local.speeds.suspect(["CUDA0"])
    names, advice = await names_and_advice(node)
    assert names == ["CPU"]
    assert "Its driver hung" in advice


def test_a_computer_that_is_not_sharing_says_why_it_does_without_its_gpu(card, gpu_computer, starter):
    laptop = gpu_computer("laptop", card(fault_CUDA="crash"), measured=())
    chat = laptop.chat(starter, tokens=1)
    assert "Its driver crashed" in chat.one("warning")["message"]
    assert [each["id"] for each in chat.one("plan")["devices"]] == ["local/CPU"]


def test_a_gate_offers_the_back_end_that_took_over(card, gpu_computer, computer, starter):
    laptop = computer("laptop")
    desk = gpu_computer("desk", card(backends=BOTH, fault_CUDA="crash"), measured=["Vulkan0"])
    desk.share("--pair", device=None).pair_with(laptop)
    assert [each["id"] for each in laptop.chat(starter, tokens=1).one("plan")["devices"]] == ["desk/Vulkan0"]


async def test_a_reply_goes_on_when_a_driver_that_once_worked_has_broken(own_card, node, starter):
    gpu = own_card(backends=BOTH)
    await load(node, starter, split="")
    gpu.set(fault_CUDA="crash")
    await node.chat.send("What is the capital of France?", greedy(12))
    assert "Paris" in last_reply(node).reply
    assert [each.device.id for each in node.manager.active.plan.layout.stages] == ["local/Vulkan0"]


async def test_a_gpu_that_is_full_is_not_blamed_and_is_measured_later(own_card, node, starter):
    gpu = own_card(other_programs_bytes=2 * GB - 200 * MB, fault_CUDA="crash")
    node.local.speeds.suspect(["CUDA0"])
    snapshot, _, _ = await node.manager.plan(str(starter), Placement(threads=1))
    assert not snapshot.local_problems
    gpu.set(other_programs_bytes=0)
    assert (await names_and_advice(node))[0] == ["CPU"]


async def test_a_borrower_hears_how_far_a_long_measurement_has_got(node, card, gpu_computer):
    gpu = card(fault_CUDA="hang")
    desk = gpu_computer("desk", gpu, measured=())
    await borrow(node, desk, "--device", "CUDA0")
    asking = asyncio.create_task(node.pool.refresh())
    [first, *_] = await eventually(lambda: events_of(node, LoadProgress))
    assert first.progress.step == "Measuring desk's CUDA0, once"
    gpu.set(fault_CUDA="crash")
    await asking
