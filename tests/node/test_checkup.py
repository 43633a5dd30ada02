"""The full check's steps on a simulated GPU, and its parts."""

import asyncio
import getpass
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.models.generated import write_model
from packtrain.node.checkup import steps
from packtrain.node.checkup.comparing import compare_gpu_memory, compare_logits, compare_ram, compare_speeds
from packtrain.node.checkup.privacy import Censor
from packtrain.node.checkup.sizing import DENSE, WITH_EXPERTS, choose_shape
from packtrain.planning.values.computers import Device, DeviceProfile
from packtrain.protocol.checkup import Checkup, StepResult
from packtrain.protocol.engine import Measured
from packtrain.system.tasks import first_of
from packtrain.units import GB, MB
from tests.support.computers import children_in_role
from tests.support.speeds import FAST, USUAL_SPEED
from tests.support.stand_in_gpu import StandInGpu

needs_stand_in = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in GPU is for Linux")

CPU = Device("CPU", "", 32 * GB, 24 * GB, uses_ram=True)
CARD = Device("CUDA0", "", 24 * GB, 22 * GB, uses_ram=False, profile=FAST)
CRAWLING = DeviceProfile(weight_bytes_per_s=1e7, prompt_parameters_per_s=1e8)


@pytest.fixture
def check_until(node, tmp_path, monkeypatch):
    """Takes the steps in this process, so that the card can change between two. Nothing is measured."""

    async def assume_speed(*_):
        return Measured(replace(USUAL_SPEED, prompt_parameters_per_s=1e7), was_disturbed=False)

    async def check(last, card, changes_before):
        outcomes, is_done = {}, asyncio.Event()
        for name, value in card.environment.items():
            monkeypatch.setenv(name, value)
        # So that they are put back if a back end is switched off.
        for name in ("PACKTRAIN_BACKENDS_OFF", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.setenv(name, "")

        def take(news):
            if not isinstance(news, StepResult):
                card.set(**changes_before.get(news.step, {}))
                return
            outcomes[news.subject] = news
            if news.subject == last:
                is_done.set()

        await first_of(steps.Steps(node, Checkup(str(tmp_path), 0), take).take_all(), is_done.wait())
        return outcomes

    monkeypatch.setattr(steps, "measure_device", assume_speed)
    return check


@needs_stand_in
async def test_each_fault_of_a_gpu_is_found_and_the_rest_goes_on(check_until, tmp_path):
    card = StandInGpu(tmp_path / "card", first_use_s=0, scratch_bytes=100 * MB)
    found = await check_until(
        "CUDA0, experts in RAM",
        card,
        {
            "Trying CUDA0: split": {"fault_CUDA": "wrong"},
            "Trying CUDA0: run there": {"fault_CUDA": "crash"},
            "Trying CUDA0: experts in RAM": {"fault_CUDA": "none", "has_nvml": 0, "scratch_bytes": 600 * MB},
        },
    )
    here, split, there, experts = (
        found[f"CUDA0, {way}"] for way in ("here", "split", "run there", "experts in RAM")
    )

    def beyond_confirmed(outcome):
        return outcome.figures["taken_bytes"] - outcome.figures["confirmed_bytes"]

    assert found["CUDA0"].is_fine
    assert here.is_fine, here.text
    assert "Answers match" in here.text
    assert {"tokens_per_s", "predicted_prompt_tokens_per_s", "load_s"} <= here.figures.keys()
    assert beyond_confirmed(here) == pytest.approx(100 * MB, abs=10 * MB)

    assert not split.is_fine
    assert "Answers are WRONG" in split.text
    # The runner and the worker each have their scratch.
    assert beyond_confirmed(split) == pytest.approx(200 * MB, abs=20 * MB)

    assert not there.is_fine
    assert "crashed" in there.error

    assert not experts.is_fine
    assert "Answers match" in experts.text
    assert "Memory in the runner" in experts.text
    assert beyond_confirmed(experts) == pytest.approx(600 * MB, abs=10 * MB)
    assert not children_in_role("gate")


@needs_stand_in
async def test_a_gpu_that_fails_its_known_answer_makes_way_for_the_next_back_end(check_until, tmp_path):
    card = StandInGpu(tmp_path / "card", ("cuda", "vulkan"), first_use_s=0, fault_CUDA="wrong")
    found = await check_until("Vulkan0", card, {})
    assert "wrong answer" in found["CUDA0"].error
    assert not found["CUDA0"].is_fine
    assert found["Vulkan0"].is_fine


async def test_a_step_that_hangs_is_a_finding(node, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "check_device", lambda name: asyncio.Future())
    sent = []
    await steps.Steps(node, Checkup(str(tmp_path), deadline_s=0.01), sent.append).take_all()
    assert (sent[-1].subject, sent[-1].is_fine) == ("CPU", False)
    assert "no headway" in sent[-1].error


def test_a_model_suits_the_devices_memory_and_speed_and_the_disk():
    def size(device, cpu=CPU, disk=100 * GB, shapes=DENSE):
        return choose_shape(shapes, device, cpu, disk, 5 * GB).size_bytes

    assert size(CARD) == DENSE[0].size_bytes > 4 * GB
    assert size(CARD, shapes=WITH_EXPERTS) > 4 * GB
    assert 2.5 * GB < size(replace(CARD, free_bytes=6 * GB)) <= 3 * GB
    assert size(CARD, cpu=replace(CPU, free_bytes=4 * GB)) < 2 * GB
    assert GB < size(CARD, disk=6 * GB) < 2 * GB
    assert 100 * MB < size(CPU) <= 400 * MB
    assert size(replace(CARD, profile=CRAWLING)) < 3 * MB
    with pytest.raises(PacktrainError, match="too little room on the disk"):
        size(CARD, disk=GB)


def test_generated_weights_have_the_spread_that_keeps_activations_sane(tmp_path):
    shape, path = WITH_EXPERTS[-1]._replace(layers=2), tmp_path / "model.gguf"
    list(write_model(path, shape))
    matrices = [each for each in gguf.GGUFReader(path).tensors if len(each.shape) > 1]
    assert {each.tensor_type.name for each in matrices} == {"Q4_K", "Q6_K", "F32"}
    for each in matrices:
        weights, spread = gguf.dequantize(each.data, each.tensor_type), shape.tensors()[each.name].spread
        assert weights.std() == pytest.approx(spread, rel=0.1)
        assert abs(weights.mean()) < 0.05 * spread


@pytest.mark.parametrize("position", range(4))
def test_logits_that_are_not_numbers_are_wrong_wherever_they_come(position):
    expected = [np.arange(8, dtype=np.float32).tobytes()] * 4
    found = expected.copy()
    assert compare_logits(found, expected).is_fine
    found[position] = np.full(8, np.nan, np.float32).tobytes()
    assert not compare_logits(found, expected).is_fine


def test_a_speed_that_is_far_out_is_called_slower_or_faster():
    predicted = SimpleNamespace(tokens_per_s=100, prompt_tokens_per_s=3000, load_s=8)
    timings = SimpleNamespace(tokens_per_s=90, prompt_tokens_per_s=10, prompt_tokens=1024)
    assert [each.line for each in compare_speeds(predicted, timings, load_s=3.2)] == [
        "Replies: 100 tok/s predicted, 90 measured.",
        "Prompts of 1,024 tokens: 3,000 tok/s predicted, 10 measured, 300 times slower.",
        "Loading: 8 s predicted, 3.2 measured, 2.5 times faster.",
    ]


def test_memory_that_cannot_be_told_or_accounted_for_is_said_to_be():
    assert "cannot be told" in compare_gpu_memory(GB, 0, GB).line
    assert compare_ram(GB, [GB + 300 * MB], 0).is_fine
    assert not compare_ram(GB, [3 * GB], GB).is_fine


@pytest.mark.parametrize(
    ("message", "secrets", "kept"),
    [
        ("cannot open '/mnt/tax returns/My Diary.gguf'; try again", ["mnt", "tax", "Diary"], "; try again"),
        (r"No C:\Users\Ada O'Hara\My Files\x.bin | second line", ["Ada", "Hara", "Files"], "| second line"),
        (r"reading \\nas\private share\a", ["nas", "private"], "reading"),
        ("at ~/secret/plans and file:///srv/hidden", ["secret", "hidden"], "at"),
        (
            "/srv/zed/src/ggml-cuda.cu:97: CUDA error: no memory",
            ["srv", "zed"],
            "ggml-cuda.cu:97: CUDA error",
        ),
        ("Cannot keep /data/Work: Zed/checkup/lender-3", ["Work", "Zed"], "Cannot keep"),
        ("model Private-Finetune-Q4.gguf is bad", ["Private"], "is bad"),
        ("192.168.7.23:17451, fe80::1c2b:3d4e or 0a:1b:2c:3d:4e:5f.", ["192", "174", "1c2b", "0a"], " or "),
        (f"peer {'ab12' * 16}, GPU-1a2b3c4d-0000-1111-2222-333344445555", ["ab12", "1a2b"], "GPU-"),
        (
            "LOVELACE on babbage-pc (attic.local), ada@example.org",
            ["lovelace", "babbage", "attic", "ada"],
            "on",
        ),
        ("The link to Zed's Desk broke; 3 tokens/s on local/CUDA0", ["Zed"], "3 tokens/s on local/CUDA0"),
        ("std::bad_alloc in 0.3.38 at 12:30:05", [], "std::bad_alloc in 0.3.38 at 12:30:05"),
    ],
)
def test_an_error_loses_what_is_private_and_keeps_its_sense(message, secrets, kept, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "lovelace")
    monkeypatch.setattr(socket, "gethostname", lambda: "babbage-pc.example.org")
    cleaned = Censor(["Zed's Desk"], [Path("/data/Work: Zed")]).clean(message)
    assert [each for each in secrets if each.lower() in cleaned.lower()] == []
    assert kept in cleaned
