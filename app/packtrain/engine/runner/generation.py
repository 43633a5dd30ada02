"""The token loop."""

import threading
import time
from collections.abc import Callable, Iterator

from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.reply import NotNumbersError, Reply
from packtrain.protocol.framing import Message, Progress
from packtrain.protocol.runner import Done, Generate


def generate(
    llama: EngineModel,
    request: Generate,
    stop: threading.Event,
    send: Callable[[Message], None],
    traffic: Callable[[], tuple[int, int]],
) -> Done:
    """Writes one reply. `traffic` gives the bytes and round trips through all tunnels so far."""
    started, before_prompt = time.perf_counter(), traffic()
    reply = Reply(llama, request)
    prompt = list(reply.tokens)
    send(reply.info)
    reused = llama.keep_common_start(prompt)
    for start, end in prompt_batches(reused, len(prompt), llama.n_batch):
        if stop.is_set():
            break
        if len(prompt) - reused > llama.n_batch:
            send(Progress("Reading the conversation", (start - reused) / (len(prompt) - reused)))
        llama.eval(prompt[start:end])

    times: list[float] = []
    before_reply = None
    while not stop.is_set():
        try:
            events = reply.choose(-1)
        except NotNumbersError:
            llama.reset()  # type: ignore[no-untyped-call]
            raise
        before_reply = before_reply or traffic()
        times += [time.perf_counter()] * (reply.written - len(times))
        for event in events:
            send(event)
        if reply.ending:
            break
        llama.eval(reply.tokens[-1:])
    after = traffic()
    before_reply = before_reply or after
    return Done(
        reply.ending or "stopped",
        tokens=len(times),
        prompt_tokens=len(prompt),
        reused_tokens=reused,
        first_token_s=(times[0] if times else time.perf_counter()) - started,
        tokens_per_s=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0,
        prompt_bytes=before_reply[0] - before_prompt[0],
        reply_bytes=after[0] - before_reply[0],
        round_trips=after[1] - before_reply[1],
        held_back=reply.close(),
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
