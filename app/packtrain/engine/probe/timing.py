"""What timing a device here and timing a server's have in common: the models, and the stopwatch."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gguf import GGMLQuantizationType

from packtrain.engine.native.model import EngineModel
from packtrain.engine.probe.synthetic import SyntheticShape, write_model
from packtrain.planning.cost.pace import Pace
from packtrain.planning.values.computers import EncodingCost

# Mostly overhead; mostly attention; weights in the cache; weights that no cache holds.
THIN = SyntheticShape(layers=24, width=256, feed_forward=256, heads=4)
ATTENTIVE = SyntheticShape(layers=2, width=256, feed_forward=256, heads=16)
MEDIUM = SyntheticShape(layers=2, width=1024, feed_forward=4096, heads=4)
HEAVY = SyntheticShape(layers=4, width=2048, feed_forward=8192, heads=32)
HEAVY_FOR_A_GPU = SyntheticShape(layers=6, width=4096, feed_forward=14336, heads=32)

_OTHERS = ("Q8_0", "Q6_K", "Q5_K", "Q5_0", "Q4_0", "IQ4_XS", "MXFP4", "Q3_K", "Q2_K")
OTHER_ENCODINGS = [GGMLQuantizationType[each] for each in _OTHERS]

# With MEDIUM. Such a device is bound by its arithmetic, and would take minutes over the larger trials.
SLOW_PROMPT_TOKEN_S = 3e-3
# A whole reply's pace against the best of a few trials, as tests/benchmarks finds it.
SUSTAINED = 1.15
DEPTH = 1024


def heavy_shape(medium_s: float, is_fast_and_roomy: bool) -> SyntheticShape:
    """The largest model that is worth timing, given the seconds for a prompt's token with MEDIUM."""
    return HEAVY_FOR_A_GPU if is_fast_and_roomy else MEDIUM if medium_s > SLOW_PROMPT_TOKEN_S else HEAVY


@contextlib.contextmanager
def timed_model(
    path: Path, shape: SyntheticShape, depth: int = DEPTH, **options: Any
) -> Iterator[EngineModel]:
    """Writes and loads a model of zeros, with room for a batch after `depth` tokens."""
    write_model(path, shape)
    model = EngineModel(str(path), flash_attn=True, n_ctx=max(depth, DEPTH) + 256, **options)
    with contextlib.closing(model):
        yield model


def encoding_costs(paces: Iterable[Pace], usual: Pace) -> tuple[EncodingCost, ...]:
    """Compares the pace with each of OTHER_ENCODINGS to the usual one."""
    pairs = zip(OTHER_ENCODINGS, paces, strict=True)
    return tuple(EncodingCost(int(encoding), *ratios(pace, usual)) for encoding, pace in pairs)


def ratios(pace: Pace, usual: Pace) -> tuple[float, float]:
    """How many times longer a token and a prompt take, within what can be believed."""
    token, prompt = (min(max(a / b, 0.1), 10) for a, b in zip(pace, usual, strict=True))
    return token, prompt


def evaluation_s(llama: EngineModel, depth: int, tokens: int) -> float:
    """The seconds for one batch, after `depth` tokens of context."""
    llama.n_tokens = depth
    started = time.perf_counter()
    llama.eval([0] * tokens)
    llama.last_logits()
    return time.perf_counter() - started


def least_s(llama: EngineModel, depth: int, tokens: int, seconds: float) -> float:
    """The seconds for each token in the quickest of several batches. A disturbance only ever adds time."""
    # The first compiles a GPU's kernels, or carries the graph to a server.
    evaluation_s(llama, depth, tokens)
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        times.append(evaluation_s(llama, depth, tokens))
    return min(times) / tokens
