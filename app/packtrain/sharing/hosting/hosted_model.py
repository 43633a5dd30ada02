"""A model that runs here for a borrower. It outlasts the borrower's connections."""

import asyncio
import contextlib
import logging
import time
import weakref

from packtrain.errors import PacktrainError
from packtrain.processes.channel import Channel
from packtrain.processes.child import ChildDiedError
from packtrain.processes.runner_session import RunnerSession
from packtrain.protocol.hosting import Eject, Ejected, Running
from packtrain.protocol.runner import (
    Park,
    Rejected,
    RejectedError,
    ReplyEvent,
    ReplyPart,
    Request,
    Stop,
    as_borrowers,
)
from packtrain.sharing.context import GateContext
from packtrain.sharing.memory.ledger import Account
from packtrain.system.tasks import Background, first_of

log = logging.getLogger(__name__)

CHECK_S = 1.0


class HostedModel:
    """A runner that the gate keeps for one borrower, whose programs attach to it."""

    def __init__(
        self,
        gate: GateContext,
        borrower: bytes,
        running: Running,
        account: Account,
        runner: RunnerSession,
    ) -> None:
        self.borrower = borrower
        self.running = running
        self.account = account
        self.loaded = runner.loaded
        self.ending: PacktrainError | None = None
        self._gate = gate
        self._runner = runner
        self._clients = self._replies = 0
        self._is_ejected = False
        self._used_at = time.monotonic()
        self._ended = asyncio.Event()

    async def run(self, resources: contextlib.AsyncExitStack) -> None:
        """Holds the runner, its memory and its files until it is unloaded."""
        async with resources:
            try:
                await first_of(self._runner.listen(), self.account.recalled(), self._watch())
            except ChildDiedError as death:
                self._gate.speeds.suspect(self.account.held)
                lost = tuple(
                    each.id for each in self.running.plan.layout.devices_on(self.running.plan.layout.runs_on)
                )
                self.ending = PacktrainError(
                    f"The runner on {self._gate.name} {death.outcome}", "load the model again", lost
                )
            except PacktrainError as error:
                self.ending = error
            finally:
                self.ending = self.ending or PacktrainError(
                    f"{self._gate.name} stopped sharing", "start it again there"
                )
                log.info(
                    "Unloading %s of %s: %s", self.running.name, self.account.borrower, self.ending.cause
                )
                self._gate.ledger.park(self.account, True)
                self._ended.set()
            await first_of(self._runner.save_state(), self.account.is_wanted_now.wait())

    async def eject(self) -> None:
        self._is_ejected = True
        self.account.recall("The model was ejected", can_wait=True)
        await self.account.closed.wait()

    async def serve(self, channel: Channel, requests: asyncio.Queue[Request | Stop | Eject]) -> None:
        """Passes on the requests of one of the borrower's programs, until it ejects or the model is lost."""
        self._count_client(+1)
        try:
            eject = await first_of(self._answer(channel, requests), self._hear_of_end())
        finally:
            self._count_client(-1)
        if not (eject.only_if_alone and self._clients):
            await self.eject()
        channel.send(Ejected((self.running.name,)))

    async def _answer(self, channel: Channel, requests: asyncio.Queue[Request | Stop | Eject]) -> Eject:
        replies, stops = Background(), weakref.WeakValueDictionary[str, asyncio.Event]()
        try:
            while not isinstance(request := await requests.get(), Eject):
                if not isinstance(request, Stop):
                    replies.start(
                        self._reply(channel, request, stops.setdefault(request.id, asyncio.Event()))
                    )
                elif stop := stops.get(request.request):
                    stop.set()
            return request
        finally:
            await replies.close()

    async def _reply(self, channel: Channel, request: Request, stop: asyncio.Event) -> None:
        arrived: list[ReplyEvent | Rejected] = []

        def flush() -> None:
            channel.send(ReplyPart(request.id, tuple(arrived)))
            arrived.clear()

        def relay(event: ReplyEvent | Rejected) -> None:
            """Tokens that came in one write leave in one packet."""
            if not arrived:
                asyncio.get_running_loop().call_soon(flush)
            arrived.append(event)

        self._replies += 1
        try:
            async for event in self._runner.request(as_borrowers(request, self.borrower), stop):
                relay(event)
        except RejectedError as error:
            relay(Rejected.of(error))
        except PacktrainError:
            return  # the model's own end tells every client why
        finally:
            self._replies -= 1
            self._used_at = time.monotonic()

    async def _hear_of_end(self) -> Eject:
        await self._ended.wait()
        assert self.ending
        if self._is_ejected:
            return Eject()
        raise self.ending

    def _count_client(self, change: int) -> None:
        self._clients += change
        self._used_at = time.monotonic()
        if not self.ending:
            self._gate.ledger.park(self.account, not self._clients)
            self._runner.stream.send(Park(not self._clients))

    async def _watch(self) -> None:
        while True:
            self._gate.borrower(self.borrower)
            self._gate.check_idle(0 if self._replies else time.monotonic() - self._used_at)
            await asyncio.sleep(CHECK_S)
