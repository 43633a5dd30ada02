"""Which model is loaded, and the way of every request to it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from packtrain.errors import PacktrainError, UnderestimateError
from packtrain.models.library import FoundModel
from packtrain.node.computers.pool import Pool
from packtrain.node.events import Emit, LoadProgress, RecoveryEnded
from packtrain.node.library.finder import ModelFinder
from packtrain.node.loading.launcher import Launcher
from packtrain.node.loading.loaded_model import LoadedModel, StoppedError
from packtrain.node.loading.model_state import ActiveModel, ModelState, Reloading, Unloaded, Waiting
from packtrain.node.loading.recovery import LoadRequest, Recovery, RecoveryPolicy
from packtrain.node.loading.saved_placements import SavedPlacements
from packtrain.node.loading.snapshot import PoolSnapshot, SnapshotTaker
from packtrain.node.loading.speed_corrections import SpeedCorrections
from packtrain.planning.values.plan import Placement, Plan
from packtrain.processes.runner_session import UnloadedError
from packtrain.protocol.engine import ModelHeader
from packtrain.protocol.framing import Progress
from packtrain.protocol.hosting import Eject, Ejected
from packtrain.protocol.runner import OWNER, STOPPED, Generate, PromptInfo, Queued, ReplyEvent
from packtrain.system.tasks import unless_set

log = logging.getLogger(__name__)

EJECT_DEADLINE_S = 15.0
# How often a load is planned again after its dry run has found it too large.
REPLANS = 3
MOST_WAITING_FOR_ONE = 32
MOST_WAITING = 128


class QueueFullError(PacktrainError):
    """Too many requests are waiting already."""

    def __init__(self) -> None:
        super().__init__("Too many requests are waiting for the model", "try again shortly")


class NoModelError(PacktrainError):
    """A reply was asked for, and no model is loaded."""

    def __init__(self) -> None:
        super().__init__("No model is loaded", "load one to go on")


class PlannedLoad(NamedTuple):
    """A plan, with what it was made from. Recovery stays within the placement."""

    snapshot: PoolSnapshot
    plan: Plan
    placement: Placement


@dataclass
class ModelManager:
    """Plans and loads models, one at a time, and passes requests on to the one that they are for.

    Cancel the task that awaits a method to cancel its work.
    """

    models: ModelFinder
    pool: Pool
    snapshots: SnapshotTaker
    launcher: Launcher
    corrections: SpeedCorrections
    placements: SavedPlacements
    emit: Emit

    def __post_init__(self) -> None:
        self.policy = RecoveryPolicy()
        # The latest, which may have been closed since.
        self._model: LoadedModel | None = None
        # Held while one model gives way to the next.
        self._switching = asyncio.Lock()
        self._ejections = 0
        # The scope of each request that has not ended, the oldest first.
        self._admitted: list[str] = []

    @property
    def current(self) -> LoadedModel | None:
        """The model that is loaded, is being loaded, or will be again for the next request."""
        return self._model if self._model and not self._model.is_closed else None

    @property
    def name(self) -> str:
        return self.current.header.name if self.current else ""

    @property
    def state(self) -> ModelState:
        return self._model.state if self._model else Unloaded()

    @property
    def active(self) -> ActiveModel | None:
        """What a runner holds at this moment."""
        return self._model.runner.model if self._model and self._model.runner else None

    @property
    def can_reply(self) -> bool:
        """Whether there is a model, or a load is about to bring one."""
        return bool(self.current) or self._switching.locked()

    @property
    def is_asking(self) -> bool:
        """Whether a recovery waits for `agree_to_transfer`."""
        step = self.state.step if isinstance(self.state, Reloading) else None
        return isinstance(step, Waiting) and step.proposal is not None

    @property
    def waiting(self) -> list[str]:
        """The scope of each request but the one that is being served."""
        scopes, served = list(self._admitted), self._served_scope
        if scopes:
            scopes.remove(served if served in scopes else scopes[0])
        return scopes

    def require_model(self) -> LoadedModel:
        if not self.current:
            raise NoModelError
        return self.current

    async def take_snapshot(
        self, model: FoundModel, placement: Placement, *, everyone: bool = False
    ) -> PoolSnapshot:
        """The pool as a load of this model would find it: what the loaded one holds counts as free."""
        return await self.snapshots.take_snapshot(model, placement, self.active, everyone=everyone)

    async def plan(self, model: FoundModel | str, placement: Placement) -> PlannedLoad:
        """Surveys the pool and plans. Look at the plan's `refusal` for a model that does not fit."""
        if isinstance(model, str):
            model = await self.models.open(model, placement.run_on)
        return await _planned(await self.take_snapshot(model, placement), placement)

    async def load(self, planned: PlannedLoad, on_begin: Callable[[], object] = lambda: None) -> ActiveModel:
        """Loads a model for the user. It lets a program's reply end, unless that is waiting for a computer.

        The model before it stays as it is until `on_begin` is called.
        """
        with self._admitting(OWNER):
            async with contextlib.AsyncExitStack() as stack:
                if self.current and self._served_scope not in (None, OWNER):
                    self.emit(LoadProgress(Progress("Waiting for a reply to another program to end", 0)))
                    with contextlib.suppress(PacktrainError):
                        await stack.enter_async_context(self.current.between_replies(OWNER, asyncio.Event()))
                on_begin()
                if self.current and self._switching.locked() and not self.active:
                    await self.current.close(eject=None)  # another load, which may be waiting for a computer
                async with self._switching:
                    return await self._replace(planned)

    async def load_and_remember(
        self,
        snapshot: PoolSnapshot,
        placement: Placement,
        choice: Placement,
        name: str,
        on_begin: Callable[[], object],
    ) -> None:
        """Loads what the user picked by `name`, and keeps `choice`, which may name devices that are away."""
        await self.load(await _planned(snapshot, placement), on_begin)
        self.placements.remember_choice(snapshot.model.header, choice)
        if snapshot.model.paths and Path(name).is_absolute():
            self.models.library.note_recent(Path(snapshot.model.paths[0]))

    async def generate(
        self,
        scope: str,
        request_for: Callable[[ModelHeader], Generate],
        stop: asyncio.Event,
        name: str = "",
        plan_load: Callable[[], Awaitable[PlannedLoad]] | None = None,
    ) -> AsyncGenerator[ReplyEvent | RecoveryEnded, None]:
        """One reply from the model of that name, or from the one in use. `plan_load` is for one not loaded.

        The model may be replaced while the request waits, so `request_for` may be called more than once.
        """
        ejections, has_begun = self._ejections, False
        with self._admitting(scope):
            if self._switching.locked():
                yield Queued()
            while True:
                try:
                    while self._switching.locked():
                        await unless_set(stop, self.settle(), StoppedError)
                    if stop.is_set():
                        raise StoppedError
                    if not self.current or name not in ("", self.name):
                        # After an Eject, a backlog must not take back the memory that the user has freed.
                        if not plan_load or (self._ejections != ejections and not self.current):
                            break
                        await self._switch(scope, plan_load, stop)
                    model = self.require_model()
                    events = model.generate(replace(request_for(model.header), scope=scope), stop)
                    async with contextlib.aclosing(events):
                        async for event in events:
                            has_begun = has_begun or isinstance(event, PromptInfo)
                            yield event
                    return
                except StoppedError:
                    yield STOPPED
                    return
                except UnloadedError:
                    if has_begun:
                        raise
        raise UnloadedError

    async def settle(self) -> None:
        """Waits for any load that is under way."""
        async with self._switching:
            return

    async def restore(self) -> None:
        """Switches back to the plan that the model had before a recovery."""
        await self.require_model().restore()

    async def agree_to_transfer(self) -> None:
        """Answers a Waiting that has a proposal."""
        if self.is_asking:
            self.require_model().agree_to_transfer()

    async def eject(self) -> None:
        await self._close(Eject())

    async def close(self) -> None:
        """Unloads the model, unless it runs on another computer, where it stays loaded."""
        await self._close(eject=None)

    async def eject_from(self, name: str | None = None) -> list[tuple[str, str]]:
        """Unloads what runs for us on that computer, or on any. Returns computers' and models' names."""
        known = [each.name for each in self.pool.computers()]
        lenders = [self.pool.lender(name)] if name else self.pool.lenders(also=known)
        await asyncio.gather(*(each.find() for each in lenders))
        if name and not lenders[0].is_connected and lenders[0].problem:
            raise lenders[0].problem
        return [
            (each.contact.name, model)
            for each in lenders
            if each.is_connected
            for model in (await each.ask_on_new_link(Eject(), Ejected, EJECT_DEADLINE_S)).names
        ]

    async def remove_server(self, address: str) -> str:
        """Also ejects a model that has, or is waiting to have, layers there. Returns the server's name."""
        name = self.pool.servers.remove(address)
        wanted = [each.name for each in self.current.recovery.request.lenders] if self.current else []
        if name in wanted or self.pool.servers.get(name).is_held:
            await self.eject()
        self.pool.publish()
        return name

    @property
    def _served_scope(self) -> str | None:
        return self._model.runner.session.served_scope if self._model and self._model.runner else None

    @contextlib.contextmanager
    def _admitting(self, scope: str) -> Iterator[None]:
        """Counts a request against the limits. The user, who waits for one thing at a time, has none."""
        waiting = self.waiting
        if scope != OWNER and (len(waiting) >= MOST_WAITING or waiting.count(scope) >= MOST_WAITING_FOR_ONE):
            log.info("Turned a program's request away, as %d are waiting", len(waiting))
            raise QueueFullError
        self._admitted.append(scope)
        try:
            yield
        finally:
            self._admitted.remove(scope)

    async def _switch(
        self, scope: str, plan_load: Callable[[], Awaitable[PlannedLoad]], stop: asyncio.Event
    ) -> None:
        """Loads a program's model when its turn comes. Raises UnloadedError if another change came first."""
        before = self._model, self._ejections
        turn = self.current.between_replies(scope, stop) if self.current else contextlib.nullcontext()
        async with turn, self._switching:
            planned = await plan_load() if before == (self._model, self._ejections) else None
            if not planned or before != (self._model, self._ejections):
                raise UnloadedError
            await self._replace(planned)

    async def _replace(self, planned: PlannedLoad) -> ActiveModel:
        """Closes the loaded model and loads the planned one. One that does not fit changes nothing."""
        snapshot, plan, placement = planned
        if plan.refusal:
            raise PacktrainError(plan.refusal)
        excess: dict[str, int] = {}
        replans, ejections = 0, self._ejections
        while True:
            request = LoadRequest.of(snapshot, plan, placement, excess, self.pool, self.placements)
            if self._model:
                await self._model.close(self._model.eject_for(snapshot, plan))
            if self._ejections != ejections:
                raise UnloadedError
            recovery = Recovery(request, self.policy, self.snapshots, self.models, self.placements)
            self._model = LoadedModel(recovery, self.launcher, self.corrections, self.emit)
            try:
                return await self._model.load(snapshot, plan)
            except UnderestimateError as error:
                excess, replans = excess | error.excess, replans + 1
                if replans > REPLANS or (plan := snapshot.allowing_for(excess).plan(placement)).refusal:
                    raise
            self.emit(LoadProgress(Progress("The model needs more memory than predicted; planning again", 0)))

    async def _close(self, eject: Eject | None) -> None:
        self._ejections += 1
        if self._model:
            await self._model.close(eject)


async def _planned(snapshot: PoolSnapshot, placement: Placement) -> PlannedLoad:
    return PlannedLoad(snapshot, await asyncio.to_thread(snapshot.first_plan, placement), placement)
