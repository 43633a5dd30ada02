from types import SimpleNamespace

import numpy as np
import pytest

from packtrain.engine.runner import sampler
from packtrain.protocol.runner import Generate
from packtrain.protocol.sampling import Sampling

VOCABULARY = 5000
MODEL = SimpleNamespace(metadata={}, n_vocab=lambda: VOCABULARY, n_ctx=lambda: 4096)


@pytest.mark.parametrize(
    "values",
    [
        {"temperature": 2},
        {"temperature": 0, "repeat_penalty": 1.5},
        {"temperature": 1, "top_k": 3, "presence_penalty": 2},
        {"temperature": 1, "top_k": 3, "frequency_penalty": -2},
    ],
)
def test_leaving_out_unlikely_tokens_changes_no_choice(values, monkeypatch):
    def choices():
        chooser, chance = (
            sampler.Sampler(MODEL, Generate((), Sampling(seed=1, **values))),
            np.random.default_rng(1),
        )
        favour, chosen = 2 * chance.standard_normal(VOCABULARY, np.float32), []
        for _ in range(100):
            chosen.append(chooser.choose(favour + chance.standard_normal(VOCABULARY, np.float32)))
            chooser.accept(chosen[-1])
        return chosen

    quick = choices()
    monkeypatch.setattr(sampler, "likeliest", lambda logits, count: np.arange(len(logits)))
    assert quick == choices()
