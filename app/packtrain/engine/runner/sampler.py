"""The engine's sampler for one reply, from the request and the model's own `general.sampling` values."""

import contextlib
from collections.abc import Mapping
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, ValidationError, convert

from packtrain.engine.native.model import EngineModel

# isort: split
import llama_cpp
from llama_cpp._internals import LlamaSampler

from packtrain.protocol.runner import Generate
from packtrain.protocol.sampling import Proportion, SamplingDefaults

S = TypeVar("S", bound=Struct)

_KEYS = {"temperature": "temp", "repeat_penalty": "penalty_repeat"}
# The tokens from which Mirostat 1 estimates the distribution, as in its paper.
MIROSTAT_TOKENS = 100


class _FileOnly(Struct, frozen=True):
    """What only a model's file can set."""

    # -1 is the whole reply.
    penalty_last_n: Annotated[int, Meta(ge=-1, lt=2**31)] = -1
    xtc_probability: Proportion = 0.0
    xtc_threshold: Proportion = 0.1
    mirostat: Annotated[int, Meta(ge=0, le=2)] = 0
    mirostat_tau: Annotated[float, Meta(ge=0, le=100)] = 5.0
    mirostat_eta: Proportion = 0.1
    sequence: str = "top_k;top_p;min_p;xtc;temperature"


def sampling_defaults(metadata: Mapping[str, str]) -> SamplingDefaults:
    return _read(metadata, SamplingDefaults)


def sampler_for(llama: EngineModel, request: Generate) -> LlamaSampler:
    sampler, asked, own = LlamaSampler(), request.sampling, _read(llama.metadata, _FileOnly)
    values = sampling_defaults(llama.metadata).overridden_by(asked)
    penalties = (values.repeat_penalty, asked.frequency_penalty, asked.presence_penalty)
    if penalties != (1, 0, 0):
        is_asked = asked.repeat_penalty or asked.frequency_penalty or asked.presence_penalty
        window = llama.n_ctx() if is_asked or own.penalty_last_n < 0 else own.penalty_last_n
        sampler.add_penalties(llama.n_vocab(), min(window, llama.n_ctx()), *penalties)
        for token in request.reply_start:
            sampler.accept(token)
    seed = llama_cpp.LLAMA_DEFAULT_SEED if asked.seed is None else asked.seed
    if values.temperature <= 0:
        sampler.add_greedy()
    # Mirostat takes the place of these three, so it gives way to a caller who sets one.
    elif own.mirostat and (asked.top_k, asked.top_p, asked.min_p) == (None, None, None):
        sampler.add_temp(values.temperature)
        if own.mirostat == 1:
            sampler.add_mirostat(llama.n_vocab(), seed, own.mirostat_tau, own.mirostat_eta, MIROSTAT_TOKENS)
        else:
            sampler.add_mirostat_v2(seed, own.mirostat_tau, own.mirostat_eta)
    else:
        _add_steps(sampler, values, own, seed)
    return sampler


def _add_steps(sampler: LlamaSampler, values: SamplingDefaults, own: _FileOnly, seed: int) -> None:
    steps = {
        "top_k": lambda: sampler.add_top_k(values.top_k),
        "top_p": lambda: sampler.add_top_p(values.top_p),
        "min_p": lambda: sampler.add_min_p(values.min_p),
        "xtc": lambda: sampler.add_xtc(own.xtc_probability, own.xtc_threshold, 1, seed),
        "temperature": lambda: sampler.add_temp(values.temperature),
    }
    # The file gives the order. A step that it leaves out follows, since a request may ask for it.
    for name in dict.fromkeys([*own.sequence.split(";"), *steps]):
        if name in steps and (name != "xtc" or own.xtc_probability):
            steps[name]()
    sampler.add_dist(seed)


def _read(metadata: Mapping[str, str], kind: type[S]) -> S:
    """A value that makes no sense is passed over, and the others still count."""
    usable: dict[str, str] = {}
    for name in kind.__struct_fields__:
        with contextlib.suppress(KeyError, ValidationError):
            found = {name: metadata[f"general.sampling.{_KEYS.get(name, name)}"]}
            convert(found, kind, strict=False)
            usable |= found
    return convert(usable, kind, strict=False)
