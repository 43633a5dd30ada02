import pytest

from packtrain.protocol.sampling import Sampling, SamplingDefaults
from tests.support.nodes import last_reply, load
from tests.support.random_models import write_random_model


async def replies(node, **fields):
    """The different replies that three seeds give."""
    found = set()
    for seed in range(3):
        await node.chat.start_new()
        await node.chat.send("Hi", Sampling(seed=seed, max_tokens=6, endless=True, **fields))
        found.add(last_reply(node).tokens)
    return found


async def test_the_files_sampling_applies_unless_a_request_has_its_own(node, tmp_path):
    own = {"temp": 1.5, "top_k": 1, "top_p": 7.0, "min_p": "some", "sequence": "temperature;dry;top_k"}
    model = await load(node, write_random_model(tmp_path / "a.gguf", sampling=own, layers=1))
    assert model.sampling == SamplingDefaults(1.5, 1)
    assert len(await replies(node)) == 1
    assert len(await replies(node, top_k=40)) == 3


@pytest.mark.parametrize("version", [1, 2])
async def test_a_file_may_ask_for_mirostat(node, tmp_path, version):
    # With no surprise allowed, it takes the likeliest token.
    own = {"mirostat": version, "mirostat_tau": 0.0, "mirostat_eta": 0.0, "xtc_probability": 0.5}
    await load(node, write_random_model(tmp_path / "a.gguf", sampling=own, layers=1))
    assert len(await replies(node)) == 1
    assert len(await replies(node, top_k=40)) == 3
