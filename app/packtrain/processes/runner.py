"""The parent's side of a runner: its load, then its replies."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, Protocol, cast

from typing_extensions import TypeForm

from packtrain.errors import PacktrainError, UnderestimateError
from packtrain.planning.memory import short_of_memory, shortfalls
from packtrain.planning.plan import Memory, Plan
from packtrain.processes.child import Child, child_process
from packtrain.processes.roles import Role
from packtrain.processes.tasks import first_of
from packtrain.protocol.framing import M, Message, Progress, plain_problem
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

ReplyEvent = Token | Progress | Reading | Done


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
    """The replies of one loaded model. It serves its callers one at a time, in the order that they came.

    Each caller reads from a queue of its own, in its own task, so it cannot hold up or fail the others.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._turn = asyncio.Lock()
        # Of the reply that the runner is writing. It holds one context's tokens at most.
        self._inbox: asyncio.Queue[ReplyEvent | PacktrainError] | None = None
        self._gone: PacktrainError | None = None

    async def generate(
        self, request: Generate, on_message: Callable[[Token | Progress | Reading], None], stop: asyncio.Event
    ) -> Done:
        """As `events`, with a callback. What that raises stops the reply, and is raised here."""
        async with contextlib.aclosing(self.events(request, stop)) as events:
            while not isinstance(event := await anext(events), Done):
                on_message(event)
            return event

    async def events(self, request: Generate, stop: asyncio.Event) -> AsyncGenerator[ReplyEvent, None]:
        """One reply, which ends with Done or raises. Closing it sooner stops the runner."""
        # The turn passes on when the runner is done, which may be before or after the caller is.
        if not await self._take_turn(stop):
            yield Done("stopped", 0, 0, 0, 0.0, 0.0)
            return
        inbox = asyncio.Queue[ReplyEvent | PacktrainError]()
        try:
            if self._gone:
                raise self._gone
            self._stream.send(request)
        except Exception:
            self._turn.release()
            raise
        self._inbox = inbox

        def stop_runner(*_: object) -> None:
            if self._inbox is inbox:
                self._stream.send(Stop())

        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(stop_runner)
        try:
            while not isinstance(event := await inbox.get(), PacktrainError):
                yield event
                if isinstance(event, Done):
                    return
            raise event
        finally:
            # Its callback runs then too.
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
                    self._finish(RejectedError(plain_problem(message.problem), fault=message.fault))
                elif self._inbox:
                    self._inbox.put_nowait(message)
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

    def _finish(self, outcome: Done | PacktrainError) -> None:
        if self._inbox:
            self._inbox.put_nowait(outcome)
            self._inbox = None
            self._turn.release()


class UnloadedError(PacktrainError):
    def __init__(self) -> None:
        super().__init__("The model was unloaded", "load one to go on")


async def receive_after_progress(
    stream: Stream,
    answer: TypeForm[M],
    on_progress: Callable[[Progress], object],
    silence_s: float | None = None,
) -> M:
    """Raises TimeoutError if nothing at all comes for `silence_s`."""
    while True:
        async with asyncio.timeout(silence_s):
            message = await stream.receive(cast(Any, answer) | Progress)
        if not isinstance(message, Progress):
            return cast(M, message)
        on_progress(message)
