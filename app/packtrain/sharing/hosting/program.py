"""One of a borrower's programs, attached to a hosted model."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

from packtrain.errors import PacktrainError
from packtrain.processes.channel import Channel
from packtrain.protocol.hosting import Eject
from packtrain.protocol.runner import (
    STOPPED,
    Hold,
    Holding,
    Queued,
    Rejected,
    RejectedError,
    ReplyEvent,
    ReplyPart,
    Request,
    Stop,
)
from packtrain.system.tasks import Background, first_of

Inbox = asyncio.Queue[Request | Stop | Eject]
PassOn = Callable[[Request, asyncio.Event], AsyncGenerator[ReplyEvent, None]]

# More than a node admits. It bounds what one program can pile up here.
MOST_REQUESTS = 256


@dataclass(frozen=True)
class _OpenRequest:
    is_hold: bool
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Program:
    """The requests on one link. Its ids, Stops and Holds mean nothing beyond that link.

    So a Hold never reaches the runner: it waits for this program's replies, and holds back only its next.
    """

    def __init__(self, channel: Channel, inbox: Inbox, *, may_grow: bool) -> None:
        self.may_grow = may_grow
        self._channel = channel
        self._inbox = inbox
        self._open: dict[str, _OpenRequest] = {}

    async def answer(self, pass_on: PassOn) -> Eject:
        """Answers its requests until it ejects. Ending this stops them."""
        replies = Background()
        try:
            while not isinstance(request := await self._inbox.get(), Eject):
                if isinstance(request, Stop):
                    if request.request in self._open:
                        self._open[request.request].stop.set()
                elif request.id in self._open or len(self._open) >= MOST_REQUESTS:
                    error = RejectedError("The model cannot take this request now", "try again shortly")
                    self._channel.send(ReplyPart(request.id, (Rejected.of(error),)))
                else:
                    ours = _OpenRequest(isinstance(request, Hold))
                    before = [each for each in self._open.values() if each.is_hold or ours.is_hold]
                    self._open[request.id] = ours
                    replies.start(self._relay(request.id, _events(request, ours.stop, before, pass_on)))
            return request
        finally:
            await replies.close()

    async def _relay(self, request_id: str, events: AsyncGenerator[ReplyEvent, None]) -> None:
        arrived: list[ReplyEvent | Rejected] = []

        def flush() -> None:
            self._channel.send(ReplyPart(request_id, tuple(arrived)))
            arrived.clear()

        def relay(event: ReplyEvent | Rejected) -> None:
            """Tokens that came in one write leave in one packet."""
            if not arrived:
                asyncio.get_running_loop().call_soon(flush)
            arrived.append(event)

        try:
            async for event in events:
                relay(event)
        except RejectedError as error:
            relay(Rejected.of(error))
        except PacktrainError:
            return  # the model's own end tells every program why
        finally:
            self._open.pop(request_id).ended.set()


async def _events(
    request: Request, stop: asyncio.Event, before: list[_OpenRequest], pass_on: PassOn
) -> AsyncGenerator[ReplyEvent, None]:
    if before:
        yield Queued()
    for each in before:
        await first_of(each.ended.wait(), stop.wait())
    if stop.is_set():
        yield STOPPED
    elif isinstance(request, Hold):
        yield Holding()
        await stop.wait()
        yield STOPPED
    else:
        async with contextlib.aclosing(pass_on(request, stop)) as events:
            async for event in events:
                yield event
