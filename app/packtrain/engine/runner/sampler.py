"""The engine's sampler for one reply, from the request and the model's own `general.sampling` values."""

import contextlib
import ctypes
from collections.abc import Mapping
from typing import Annotated, TypeVar

import numpy as np
import numpy.typing as npt
from msgspec import Meta, Struct, ValidationError, convert

from packtrain.engine.native.model import EngineModel

# isort: split
import llama_cpp
from llama_cpp._internals import LlamaSampler

from packtrain.protocol.runner import Generate
from packtrain.protocol.sampling import Proportion, Sampling, SamplingDefaults

S = TypeVar("S", bound=Struct)
Logits = npt.NDArray[np.float32]

_KEYS = {"temperature": "temp", "repeat_penalty": "penalty_repeat"}
# The tokens from which Mirostat 1 estimates the distribution, as in its paper.
MIROSTAT_TOKENS = 100
_GROUPS = 1024
# The engine's llama_token_data.
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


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


class Sampler:
    """Chooses one reply's tokens.

    The engine's steps take longer over a whole vocabulary than all else between two batches. So they get only
    the likeliest tokens, wherever that cannot change the choice.
    """

    def __init__(self, llama: EngineModel, request: Generate) -> None:
        asked, own = request.sampling, _read(llama.metadata, _FileOnly)
        values = sampling_defaults(llama.metadata).overridden_by(asked)
        self._steps = steps = LlamaSampler()
        penalties = (values.repeat_penalty, asked.frequency_penalty, asked.presence_penalty)
        self._penalised: set[int] | None = None
        if penalties != (1, 0, 0):
            is_asked = asked.repeat_penalty or asked.frequency_penalty or asked.presence_penalty
            window = llama.n_ctx() if is_asked or own.penalty_last_n < 0 else own.penalty_last_n
            steps.add_penalties(llama.n_vocab(), min(window, llama.n_ctx()), *penalties)
            self._penalised = set()
        choices = _add_choice(steps, llama.n_vocab(), asked, values, own)
        # How many of the likeliest can be chosen, once penalised. A negative penalty can raise any token.
        self._choices = choices if min(penalties[0] - 1, *penalties[1:]) >= 0 else 0
        for token in request.reply_start:
            self.accept(token)

    def choose(self, logits: Logits) -> int:
        """The token does not count until it is accepted."""
        if self._choices == 1 and not self._penalised:
            return int(logits.argmax())
        ids = likeliest(logits, self._choices and self._choices + len(self._penalised or ()))
        candidates = np.zeros(len(ids), _CANDIDATE)
        candidates["id"], candidates["logit"] = ids, logits[ids]
        pointer = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
        array = llama_cpp.llama_token_data_array(pointer, len(ids), -1, False)
        llama_cpp.llama_sampler_apply(self._steps.sampler, ctypes.byref(array))
        return int(array.data[array.selected].id)

    def accept(self, token: int) -> None:
        if self._penalised is not None:
            self._penalised.add(token)
            self._steps.accept(token)

    def close(self) -> None:
        self._steps.close()


def likeliest(logits: Logits, count: int) -> npt.NDArray[np.intp]:
    """The ids of at least so many of the highest logits, found without sorting them. 0 is all."""
    if not 0 < count <= _GROUPS // 2 or len(logits) < _GROUPS:
        return np.arange(len(logits))
    best_of_groups = logits[: len(logits) - len(logits) % _GROUPS].reshape(-1, _GROUPS).max(axis=0)
    best_of_groups.partition(-count)
    return np.flatnonzero(logits >= best_of_groups[-count])


def _add_choice(
    steps: LlamaSampler, vocabulary: int, asked: Sampling, values: SamplingDefaults, own: _FileOnly
) -> int:
    """Returns how many of the likeliest tokens those steps can choose. 0 is all."""
    seed = llama_cpp.LLAMA_DEFAULT_SEED if asked.seed is None else asked.seed
    if values.temperature <= 0:
        steps.add_greedy()
        return 1
    # Mirostat takes the place of these three, so it gives way to a caller who sets one.
    if own.mirostat and (asked.top_k, asked.top_p, asked.min_p) == (None, None, None):
        steps.add_temp(values.temperature)
        if own.mirostat == 1:
            steps.add_mirostat(vocabulary, seed, own.mirostat_tau, own.mirostat_eta, MIROSTAT_TOKENS)
        else:
            steps.add_mirostat_v2(seed, own.mirostat_tau, own.mirostat_eta)
        return 0
    adders = {
        "top_k": lambda: steps.add_top_k(values.top_k),
        "top_p": lambda: steps.add_top_p(values.top_p),
        "min_p": lambda: steps.add_min_p(values.min_p),
        "xtc": lambda: steps.add_xtc(own.xtc_probability, own.xtc_threshold, 1, seed),
        "temperature": lambda: steps.add_temp(values.temperature),
    }
    # The file gives the order. A step that it leaves out follows, since a request may ask for it.
    order = [name for name in dict.fromkeys([*own.sequence.split(";"), *adders]) if name in adders]
    for name in order:
        if name != "xtc" or own.xtc_probability:
            adders[name]()
    steps.add_dist(seed)
    return max(values.top_k, 0) if order[0] == "top_k" else 0


def _read(metadata: Mapping[str, str], kind: type[S]) -> S:
    """A value that makes no sense is passed over, and the others still count."""
    usable: dict[str, str] = {}
    for name in kind.__struct_fields__:
        with contextlib.suppress(KeyError, ValidationError):
            found = {name: metadata[f"general.sampling.{_KEYS.get(name, name)}"]}
            convert(found, kind, strict=False)
            usable |= found
    return convert(usable, kind, strict=False)
