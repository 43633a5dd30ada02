"""From a plan to a runner that holds the model, here or on another node."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from packtrain.errors import FaultError, PacktrainError, UnderestimateError
from packtrain.models.library import Model
from packtrain.network.identity import Identity
from packtrain.node.events import ActiveModel, Emit, LoadProgress, ModelChanged, alarm_for
from packtrain.node.experience import Experience
from packtrain.node.fault_count import FaultCount
from packtrain.node.host_link import EjectedError, HostLink, hosted_runner
from packtrain.node.lender import Lender
from packtrain.node.local_devices import LocalDevices
from packtrain.node.models import ModelFinder
from packtrain.node.pool import Pool
from packtrain.node.server import Server
from packtrain.node.steering import Steering
from packtrain.node.surveyor import Outlook, Surveyor
from packtrain.planning.memory import counted_as_used
from packtrain.planning.names import LOCAL, is_server
from packtrain.planning.plan import Placement, Plan
from packtrain.planning.split import node_named_in
from packtrain.planning.values import Site
from packtrain.planning.wishes import spelled_out
from packtrain.processes.awake import staying_awake
from packtrain.processes.child import ChildDiedError
from packtrain.processes.runner import RunnerLink, Stream, UnloadedError, loaded_runner
from packtrain.processes.tasks import cancel, first_of
from packtrain.protocol.engine import ModelHeader
from packtrain.protocol.framing import Progress
from packtrain.protocol.gate import Reserve
from packtrain.protocol.hosting import Eject, Ejected, Host
from packtrain.protocol.runner import Confirmed, Load, Loaded, Proceed
from packtrain.storage.file_state import check_unchanged

T = TypeVar("T")

EJECT_DEADLINE_S = 15.0
# How often a load is planned again after its dry run has found it too large.
REPLANS = 3


@dataclass(frozen=True)
class Wish:
    """What the user had loaded. It stands until they eject it or load another, whatever is lost meanwhile."""

    model: Model
    # With nodes named by identity, and the context that the first plan chose.
    placement: Placement
    # The other computers in the first plan.
    lenders: tuple[Lender | Server, ...]
    # By device id, the memory that dry runs have needed beyond the planner's figures.
    excess: dict[str, int]
    # The first plan, and any other whose transfer the user has agreed to.
    agreed: list[Plan]
    withdrawn: asyncio.Event = field(default_factory=asyncio.Event)

    async def pursue(self, work: Awaitable[T]) -> T:
        """Cuts the work short, and raises, if the user ejects or loads another meanwhile."""

        async def raise_when_withdrawn() -> NoReturn:
            await self.withdrawn.wait()
            raise UnloadedError

        return await first_of(raise_when_withdrawn(), work)


async def _give_up(wish: Wish, fault: PacktrainError) -> NoReturn:
    raise fault


@dataclass(frozen=True)
class Held:
    model: ActiveModel
    runner: RunnerLink
    # The runner's node, as the planner saw it.
    site: Site
    stream: Stream


@dataclass
class Loader:
    """Holds one model at a time. Cancel the task that awaits a method to cancel its work."""

    identity: Identity
    models: ModelFinder
    local: LocalDevices
    pool: Pool
    surveyor: Surveyor
    experience: Experience
    sharing: Steering
    emit: Emit

    def __post_init__(self) -> None:
        self.held: Held | None = None
        self.wish: Wish | None = None
        self.loss: PacktrainError | None = None
        self.ejections = 0
        # Of the model that was loaded last. A recovery finds another if the file has been replaced.
        self.last_header: ModelHeader | None = None
        self.faults = FaultCount()
        # Gets the model loaded after a fault in its first load.
        self.recover: Callable[[Wish, PacktrainError], Awaitable[object]] = _give_up
        # Unlike `wish`, it is there during the first load.
        self._latest_wish: Wish | None = None
        self._listening: asyncio.Task[None] | None = None
        self._resources = contextlib.AsyncExitStack()
        self._turn = asyncio.Lock()

    @property
    def model(self) -> ActiveModel | None:
        return self.held.model if self.held else None

    async def survey(self, model: Model, placement: Placement, *, everyone: bool = False) -> Outlook:
        """The memory of the model that is loaded now counts as free."""
        return await self.surveyor.survey(model, placement, self.model, everyone=everyone)

    async def plan(self, name: str, placement: Placement) -> tuple[Outlook, Plan]:
        outlook = await self.survey(await self.models.open(name, placement.run_on), placement)
        return outlook, outlook.plan(placement)

    async def load(self, outlook: Outlook, plan: Plan, placement: Placement) -> ActiveModel:
        """`placement` is what the plan was made from. Recovery stays within it."""
        if plan.refusal:
            raise PacktrainError(plan.refusal)
        excess: dict[str, int] = {}
        for _ in range(REPLANS):
            try:
                return await self._load(outlook, plan, placement, excess)
            except UnderestimateError as error:
                excess |= error.excess
                if (plan := outlook.allowing_for(excess).plan(placement)).refusal:
                    raise
                self._report(Progress("The model needs more memory than predicted; planning again", 0))
        return await self._load(outlook, plan, placement, excess)

    async def _load(
        self, outlook: Outlook, plan: Plan, placement: Placement, excess: dict[str, int]
    ) -> ActiveModel:
        settled = replace(spelled_out(placement, outlook.devices), context_length=plan.options.context_length)
        nodes = dict.fromkeys(each.node for each in plan.layout.devices if each.node != LOCAL)
        others = [self.pool.member(each) for each in nodes]
        wish = Wish(outlook.model, self.experience.by_identity(settled), tuple(others), excess, [plan])
        self._withdraw_wish()
        self._latest_wish, self.faults = wish, FaultCount()

        async def first_load() -> ActiveModel:
            try:
                return await self.reload(outlook, plan)
            except FaultError as fault:
                await self.recover(wish, fault)
            if not self.model:
                raise self.loss or UnloadedError()
            return self.model

        model = await wish.pursue(first_load())
        self.wish = wish
        return model

    async def settle(self) -> None:
        """Waits for any load that is under way."""
        async with self._turn:
            return

    async def reload(self, outlook: Outlook, plan: Plan) -> ActiveModel:
        """Leaves the wish as it is."""
        async with self._turn, contextlib.AsyncExitStack() as resources:
            is_same = bool(
                self.model
                and self.model.header.is_same_as(outlook.model.header)
                and self.model.plan.loads_like(plan)
            )
            await self._unload(eject=None if is_same else Eject(only_if_alone=True))
            started, model = time.perf_counter(), outlook.model
            self._report(Progress("Starting the engine", 0))
            start = self._start_here if plan.layout.runs_on == LOCAL else self._start_there
            try:
                with staying_awake():
                    stream, loaded = await start(model, plan, resources)
            except PacktrainError as error:
                self._suspect_devices(plan, error)
                raise
            seconds = time.perf_counter() - started
            self.last_header = replace(model.header, content_id=loaded.content_id or model.header.content_id)
            active = ActiveModel(
                self.last_header,
                model.holder,
                plan,
                loaded.devices,
                seconds,
                loaded.transfers,
                loaded.was_running,
            )
            site = next(each for each in outlook.sites if each.name == plan.layout.runs_on)
            self.held, self.loss = Held(active, RunnerLink(stream), site, stream), None
            self._resources = resources.pop_all()
            self._listening = asyncio.create_task(self._listen(self.held.runner, plan))
            self.faults.note_loaded()
            self.experience.learn_from_load(active)
            self.emit(ModelChanged(active))
            return active

    async def eject(self) -> None:
        had_lost_one = self.wish and not self.held
        self.ejections += 1
        self._withdraw_wish()
        await self.settle()
        await self._unload(Eject())
        if had_lost_one:
            self.emit(ModelChanged(None))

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
            for model in (await each.ask_apart(Eject(), Ejected, EJECT_DEADLINE_S)).names
        ]

    async def remove_server(self, address: str) -> str:
        """Also ejects a model that has, or is waiting to have, layers there. Returns the server's name."""
        name, wish = self.pool.servers.remove(address), self._latest_wish
        wanted = [each.name for each in wish.lenders] if wish else []
        if name in wanted or self.pool.servers.get(name).is_held:
            await self.eject()
        self.pool.publish()
        return name

    async def close(self) -> None:
        """A model on another computer stays loaded there."""
        self._withdraw_wish()
        await self.settle()
        await self._unload(eject=None)

    def _withdraw_wish(self) -> None:
        if self._latest_wish:
            self._latest_wish.withdrawn.set()
        self.wish = self._latest_wish = None

    async def _unload(self, eject: Eject | None) -> None:
        held, self.held = self.held, None
        if self._listening:
            await cancel(self._listening)
        try:
            if held and eject and isinstance(held.stream, HostLink):
                await held.stream.eject(eject)
        finally:
            await self._resources.aclose()
            if held:
                self.emit(ModelChanged(None))

    async def _listen(self, runner: RunnerLink, plan: Plan) -> None:
        try:
            await runner.listen()
        except PacktrainError as error:
            self.held, self.loss = None, error
            self._suspect_devices(plan, error)
            for name in filter(is_server, map(node_named_in, error.lost)):
                self.pool.servers.note_loss(name, error)
            if isinstance(error, EjectedError):
                self._withdraw_wish()
            self.emit(ModelChanged(None, *alarm_for(error), will_return=bool(self.wish)))
            await self._resources.aclose()

    def _suspect_devices(self, plan: Plan, error: PacktrainError) -> None:
        if isinstance(error, ChildDiedError):
            self.local.speeds.suspect(each.name for each in plan.layout.devices_on(LOCAL))

    async def _start_here(
        self, model: Model, plan: Plan, resources: contextlib.AsyncExitStack
    ) -> tuple[Stream, Loaded]:
        reserve = await resources.enter_async_context(self.sharing.reserving())
        lenders = tuple(self.pool.lender(node).contact for node in plan.layout.lenders if not is_server(node))
        servers = [self.pool.servers.get(name) for name in plan.layout.servers]
        for server in servers:
            await resources.enter_async_context(server.held(plan))
        # The hashing passes while the runner starts.
        hashing = (
            asyncio.create_task(self.models.library.manifest(model.paths, self._report)) if lenders else None
        )

        async def approve(confirmed: Confirmed) -> Proceed:
            await reserve(Reserve(replace(plan, memory=confirmed.memory).bytes_on(LOCAL), {}))
            return Proceed(await hashing if hashing else None)

        try:
            load = Load(model.paths, model.header, plan, lenders, tuple(each.address for each in servers))
            runner, loaded = await resources.enter_async_context(loaded_runner(load, approve, self._report))
        finally:
            await cancel(*filter(None, [hashing]))
        memory = {each.id: each.memory for each in loaded.devices}
        await reserve(
            Reserve(replace(plan, memory=memory).bytes_on(LOCAL), counted_as_used(plan, memory), runner.pid)
        )
        return runner, loaded

    async def _start_there(
        self, model: Model, plan: Plan, resources: contextlib.AsyncExitStack
    ) -> tuple[Stream, Loaded]:
        layout = plan.layout
        request = Host(
            (self.local.inventory or await self.local.refresh()).engine_version,
            model.header,
            plan,
            lenders=tuple(self.pool.lender(node).contact for node in layout.lenders),
            manifest=await self.models.library.manifest(model.paths, self._report) if model.paths else None,
            holder=None
            if model.holder in (LOCAL, layout.runs_on)
            else self.pool.lender(model.holder).contact,
        )
        if model.paths:
            check_unchanged(model.paths, model.header.file_id)
        host = self.pool.lender(layout.runs_on).contact
        return await resources.enter_async_context(
            hosted_runner(self.identity, host, request, model.paths, self._report)
        )

    def _report(self, progress: Progress) -> None:
        self.faults.note_step(progress)
        self.emit(LoadProgress(progress))
