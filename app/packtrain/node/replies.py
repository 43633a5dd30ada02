"""One reply from the loaded model, through any number of faults."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.node.loader import Loader
from packtrain.node.recovery import Recovery
from packtrain.node.turns import Turns
from packtrain.processes.awake import staying_awake
from packtrain.processes.runner import UnloadedError
from packtrain.processes.tasks import first_of
from packtrain.protocol.framing import Progress
from packtrain.protocol.runner import Done, Generate, Reading, RejectedError, Token

STOPPED = Done("stopped", 0, 0, 0, 0.0, 0.0)


class _StoppedError(Exception):
    pass


class Replies:
    """Take one of its `turns` first."""

    def __init__(self, loader: Loader, recovery: Recovery) -> None:
        self.turns = Turns()
        self._loader = loader
        self._recovery = recovery

    @property
    def model_name(self) -> str:
        """Of the model that is loaded, or will be again for the next reply."""
        model = self._loader.wish.model if self._loader.wish else self._loader.model
        return model.header.name if model else ""

    async def write(
        self,
        request: Generate,
        take: Callable[[Token | Progress | Reading], object],
        stop: asyncio.Event,
        on_note: Callable[[str], object] = lambda note: None,
    ) -> Done:
        """Each new runner starts from the last token that was taken. `on_note` hears of each recovery."""
        loader, sampling, model = self._loader, request.sampling, self.model_name
        started, earlier, first_token_s = time.perf_counter(), request.earlier, 0.0
        tokens: list[int] = []

        def note_and_take(message: Token | Progress | Reading) -> None:
            nonlocal earlier, first_token_s
            if isinstance(message, Reading):
                earlier = message
            elif isinstance(message, Token):
                first_token_s = first_token_s or time.perf_counter() - started
                tokens.append(message.id)
                loader.faults.note_token()
            else:
                loader.faults.note_prompt(message.fraction)
            take(message)

        def whole(last_part: Done) -> Done:
            return replace(
                last_part, tokens=len(tokens), first_token_s=first_token_s or last_part.first_token_s
            )

        loader.faults.begin_reply()
        author = loader.last_header
        while True:
            left = sampling.max_tokens and sampling.max_tokens - len(tokens)
            if left == 0:
                return whole(replace(STOPPED, ending="max_tokens"))
            if self.model_name != model:
                raise UnloadedError
            if held := loader.held:
                if (tokens or request.reply_start) and author and not held.model.header.is_same_as(author):
                    raise PacktrainError(
                        f"The file of {model} has changed since this reply began",
                        "ask again, for a reply from the new one",
                    )
                author = held.model.header
                rest = replace(
                    request,
                    sampling=replace(sampling, max_tokens=left),
                    reply_start=(*request.reply_start, *tokens),
                    earlier=earlier,
                )
                try:
                    with staying_awake():
                        done = await held.runner.generate(rest, note_and_take, stop)
                    loader.experience.learn_from_reply(held.model, held.site, done)
                    return whole(done)
                except RejectedError:
                    raise
                except PacktrainError as error:
                    fault = error
            else:
                fault = loader.loss or UnloadedError()
            try:
                note = await first_of(self._recovery.recover(fault), _raise_when_set(stop))
            except _StoppedError:
                return whole(STOPPED)
            # Quietly attaching again, as after the laptop's sleep, is not worth a line.
            if note and (tokens or not (loader.model and loader.model.was_running)):
                on_note(note)


async def _raise_when_set(stop: asyncio.Event) -> NoReturn:
    await stop.wait()
    raise _StoppedError
