import gguf
import numpy as np
import pytest

from packtrain.errors import PacktrainError
from packtrain.processes.probe import check_device
from tests.support.nodes import greedy, last_reply, load
from tests.support.random_models import write_random_model

# Python runs a module of this name as it starts.
BAD_DRIVER = """
import sys

if sys.orig_argv[-1] == "probe":
    from packtrain.engine.native.model import EngineModel

    healthy = EngineModel.last_logits
    EngineModel.last_logits = lambda llama: healthy(llama) * 0.8
"""


@pytest.fixture
def faulty(computer, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BAD_DRIVER)
    return computer("desk", speed=None, environment={"PYTHONPATH": str(tmp_path)})


@pytest.fixture
def model(tmp_path):
    return write_random_model(tmp_path / "random.gguf")


async def test_a_healthy_device_passes():
    assert await check_device("CPU") is None


def test_a_device_that_fails_is_not_lent_and_the_borrower_hears_why(faulty, computer, model):
    laptop = computer("laptop")
    faulty.lend_to(laptop)
    refusal = laptop.refused("chat", model, "--split", "desk/CPU=1", "--prompt", "Hi")
    assert (
        "desk has no usable device" in refusal and "wrong answer to a known sum; update its driver" in refusal
    )


def test_a_device_that_fails_is_not_used_by_its_own_computer(faulty, model):
    assert "wrong answer to a known sum" in faulty.refused("chat", model, "--prompt", "Hi", "--max-tokens", 1)


@pytest.mark.parametrize("value", [np.nan, np.inf])
async def test_logits_that_are_not_finite_stop_the_reply(node, model, value):
    [norm] = [each for each in gguf.GGUFReader(model, "r+").tensors if each.name == "output_norm.weight"]
    norm.data[:] = value
    await load(node, model)
    with pytest.raises(PacktrainError, match="not numbers"):
        await node.chat.send("Hi", greedy(5))
    assert not last_reply(node).reply and "not numbers" in last_reply(node).problem
