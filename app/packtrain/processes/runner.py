"""The parent's side of a runner: its load, then its replies."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol, cast

from typing_extensions import TypeForm

from packtrain.errors import PacktrainError, UnderestimateError
from packtrain.planning.memory import short_of_memory, shortfalls
from packtrain.planning.plan import Memory, Plan
from packtrain.processes.child import Child, child_process
from packtrain.processes.roles import Role
from packtrain.processes.tasks import first_of
from packtrain.protocol.framing import M, Message, Progress, plain_text
from packtrain.protocol.runner import (
    Confirmed,
    Done,
    Generate,
    Load,
    Loaded,
    Proceed,
    Reading,
    Rejected,
    RejectedError,
    Stop,
    Token,
)


class Stream(Protocol):
    """`receive` raises a PacktrainError that says why, once the runner is gone."""

    def send(self, message: Message) -> None: ...
    async def receive(self, expected: TypeForm[M]) -> M: ...


@contextlib.asynccontextmanager
async def loaded_runner(
    load: Load, approve: Callable[[Confirmed], Awaitable[Proceed]], on_progress: Callable[[Progress], object]
) -> AsyncIterator[tuple[Child, Loaded]]:
    """`approve` sees the dry run's figures before any weight moves, and may raise."""
    async with child_process(Role.RUNNER) as runner:
        runner.send(load)
        confirmed = await runner.receive(Confirmed)
        _check_room(load.plan, confirmed.memory)
        runner.send(await first_of(approve(confirmed), runner.death()))
        while isinstance(message := await runner.receive(Progress | Loaded), Progress):
            on_progress(message)
        yield runner, message


def _check_room(plan: Plan, confirmed: dict[str, Memory]) -> None:
    devices = plan.layout.devices
    short = shortfalls(
        devices, {each.id: Memory(confirmed[each.id].total - each.excess_bytes) for each in devices}
    )
    if plan.cost.overflow_bytes:
        short.pop(plan.layout.host.id, None)
    excess = {each: use.total - plan.memory[each].total for each, use in confirmed.items()}
    for device_id, size in short.items():
        raise UnderestimateError(
            short_of_memory(device_id, size), {each: more for each, more in excess.items() if more > 0}
        )


class RunnerLink:
    """Serves its callers one at a time, in the order that they came."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._turn = asyncio.Lock()
        self._reply: tuple[asyncio.Future[Done], Callable[[Token | Progress | Reading], None]] | None = None
        self._gone: PacktrainError | None = None

    async def generate(
        self, request: Generate, on_message: Callable[[Token | Progress | Reading], None], stop: asyncio.Event
    ) -> Done:
        # The turn passes on when the runner is done, which is later than our return if we are cancelled.
        if not await self._take_turn(stop):
            return Done("stopped", 0, 0, 0, 0.0, 0.0)
        if self._gone:
            self._turn.release()
            raise self._gone
        done = asyncio.Future[Done]()
        self._reply = (done, on_message)
        self._stream.send(request)
        stopping = asyncio.create_task(self._stop_when(stop))
        try:
            return await done
        except asyncio.CancelledError:
            if self._reply and self._reply[0] is done:
                self._stream.send(Stop())
            raise
        finally:
            stopping.cancel()

    async def listen(self) -> None:
        """Runs for as long as the model is loaded. Raises when it is lost."""
        gone: PacktrainError = UnloadedError()
        try:
            while True:
                message = await self._stream.receive(Token | Progress | Reading | Done | Rejected)
                if isinstance(message, Done):
                    self._finish(message)
                elif isinstance(message, Rejected):
                    self._finish(RejectedError(plain_text(message.message), message.fault))
                elif self._reply and not self._reply[0].done():
                    self._reply[1](message)
        except PacktrainError as error:
            gone = error
            raise
        finally:
            self._gone = gone
            self._finish(gone)

    async def _take_turn(self, stop: asyncio.Event) -> bool:
        """False if the caller stopped while it was waiting."""
        if not self._turn.locked():
            return await self._turn.acquire()
        waiting = asyncio.ensure_future(self._turn.acquire())
        try:
            await first_of(waiting, stop.wait())
        except asyncio.CancelledError:
            if not waiting.cancelled():
                self._turn.release()
            raise
        return not waiting.cancelled()

    async def _stop_when(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._stream.send(Stop())

    def _finish(self, outcome: Done | PacktrainError) -> None:
        if not self._reply:
            return
        (done, _), self._reply = self._reply, None
        self._turn.release()
        if done.cancelled():
            return
        if isinstance(outcome, Done):
            done.set_result(outcome)
        else:
            done.set_exception(outcome)


class UnloadedError(PacktrainError):
    def __init__(self) -> None:
        super().__init__("The model was unloaded; load one to go on.")


async def receive_after_progress(
    stream: Stream, answer: TypeForm[M], on_progress: Callable[[Progress], object]
) -> M:
    while isinstance(message := await stream.receive(cast(Any, answer) | Progress), Progress):
        on_progress(message)
    return cast(M, message)
