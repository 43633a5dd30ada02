"""The token loop."""

import codecs
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.prompt import check_token_ids, fitted_prompt

# isort: split
import llama_cpp
from llama_cpp._internals import LlamaSampler

from packtrain.chat_format.call_formats import CALL_MARKS
from packtrain.chat_format.reasoning import is_part_of_mark
from packtrain.errors import PacktrainError
from packtrain.protocol.framing import Message, Progress
from packtrain.protocol.runner import Done, Ending, Generate, Sampling, Token

if TYPE_CHECKING:
    from packtrain.engine.runner.constraint import Constraint


def generate(
    llama: EngineModel,
    request: Generate,
    stop: threading.Event,
    send: Callable[[Message], None],
    traffic: Callable[[], tuple[int, int]],
) -> Done:
    """Writes one reply. `traffic` gives the bytes and round trips through all tunnels so far."""
    started, before_prompt = time.perf_counter(), traffic()
    if not all(0 <= token < llama.n_vocab() for token in request.reply_start):
        raise PacktrainError("That reply was begun by another model", "ask again instead of continuing it")
    prompt, info = fitted_prompt(llama, request)
    constraint = _constraint(llama, request, info.opening)
    biased, biases = _biases(llama, request.sampling)
    send(info)
    reused = llama.keep_common_start(prompt)
    for start, end in prompt_batches(reused, len(prompt), llama.n_batch):
        if stop.is_set():
            break
        if len(prompt) - reused > llama.n_batch:
            send(Progress("Reading the conversation", (start - reused) / (len(prompt) - reused)))
        llama.eval(prompt[start:end])

    # A character can span tokens, also across the point where a reply is taken up again.
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    decoder.decode(b"".join(map(llama.piece, request.reply_start)))
    times: list[float] = []
    ending: Ending = "stopped"
    before_reply = None
    with contextlib.closing(_sampler(llama, request)) as sampler:
        while not stop.is_set():
            check_logits(llama)
            if biased:
                llama.last_logits()[biased] += biases
            if constraint:
                constraint.rule_out(llama.last_logits())
            before_reply = before_reply or traffic()
            token = llama_cpp.llama_sampler_sample(sampler.sampler, llama.ctx, -1)
            if llama_cpp.llama_vocab_is_eog(llama.vocab, token) and not request.sampling.endless:
                ending = "finished"
                break
            times.append(time.perf_counter())
            send(Token(token, decoder.decode(_shown_piece(llama, token, request))))
            if constraint and constraint.ends_with(token):
                ending = "finished"
                break
            if len(times) == request.sampling.max_tokens:
                ending = "max_tokens"
                break
            if llama.n_tokens >= llama.n_ctx():
                ending = "context_full"
                break
            llama.eval([token])
    after = traffic()
    before_reply = before_reply or after
    return Done(
        ending,
        tokens=len(times),
        prompt_tokens=len(prompt),
        reused_tokens=reused,
        first_token_s=(times[0] if times else time.perf_counter()) - started,
        tokens_per_s=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0,
        prompt_bytes=before_reply[0] - before_prompt[0],
        reply_bytes=after[0] - before_reply[0],
        round_trips=after[1] - before_reply[1],
    )


def prompt_batches(start: int, end: int, most: int) -> Iterator[tuple[int, int]]:
    """Cuts a prompt into batches.

    Whole or half batches fill the kernels' tiles. The last is never short, which would take the kernels for
    single tokens just where the context is longest.
    """
    half = most // 2
    while end - start > most:
        size = most if end - start - most >= half else half
        yield start, start + size
        start += size
    yield start, end


def check_logits(llama: EngineModel) -> None:
    logits = llama.last_logits()
    # Minus infinity is how some models rule a token out. The maximum is not a number if any of them is not.
    if not math.isfinite(logits.max()):
        llama.reset()  # type: ignore[no-untyped-call]
        raise PacktrainError(
            "The model computed values that are not numbers",
            "its file or a GPU's driver is faulty, so try another split or download it again",
        )


def _constraint(llama: EngineModel, request: Generate, opening: str) -> "Constraint | None":
    tools = request.tools
    if not (request.schema or (tools and (tools.required or any(each.strict for each in tools.offered)))):
        return None
    from packtrain.engine.runner.constraint import Constraint

    return Constraint(llama, request, opening)


def _biases(llama: EngineModel, sampling: Sampling) -> tuple[list[int], list[float]]:
    biases = dict(sampling.logit_bias)
    check_token_ids(llama, biases, "logit_bias")
    return list(biases), list(biases.values())


def _shown_piece(llama: EngineModel, token: int, request: Generate) -> bytes:
    """Control tokens show nothing, except those that set reasoning and tool calls apart."""
    if piece := llama.piece(token):
        return piece
    control = llama.piece(token, special=True)
    text = control.decode(errors="replace")
    return control if is_part_of_mark(text) or (request.tools and text in CALL_MARKS) else b""


def _sampler(llama: EngineModel, request: Generate) -> LlamaSampler:
    sampler, sampling = LlamaSampler(), request.sampling
    penalties = (sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty)
    if penalties != (1, 0, 0):
        sampler.add_penalties(llama.n_vocab(), llama.n_ctx(), *penalties)
        for token in request.reply_start:
            sampler.accept(token)
    if sampling.temperature <= 0:
        sampler.add_greedy()
        return sampler
    sampler.add_top_k(sampling.top_k)
    sampler.add_top_p(sampling.top_p)
    sampler.add_min_p(sampling.min_p)
    sampler.add_temp(sampling.temperature)
    sampler.add_dist(llama_cpp.LLAMA_DEFAULT_SEED if sampling.seed is None else sampling.seed)
    return sampler
