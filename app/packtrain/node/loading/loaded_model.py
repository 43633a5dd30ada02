"""One model, from its first load until it is ejected or replaced, through any number of runners."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from packtrain.errors import FaultError, PacktrainError
from packtrain.node.events import (
    Emit,
    LoadProgress,
    ModelChanged,
    OriginalPlanAvailable,
    Recovering,
    RecoveryEnded,
    SwitchBackFailed,
)
from packtrain.node.loading.fault_count import FaultCount
from packtrain.node.loading.hosted_link import EjectedError, HostedLink
from packtrain.node.loading.launcher import Launcher
from packtrain.node.loading.model_state import (
    ActiveModel,
    Lost,
    ModelState,
    Ready,
    Reloading,
    Unloaded,
    Waiting,
)
from packtrain.node.loading.recovery import MAX_FRUITLESS_FAULTS, Recovery, what_happened
from packtrain.node.loading.snapshot import PoolSnapshot
from packtrain.node.loading.speed_corrections import SpeedCorrections
from packtrain.planning.advice import describe
from packtrain.planning.values.computers import Site
from packtrain.planning.values.plan import Plan
from packtrain.processes.runner_session import RunnerSession, UnloadedError
from packtrain.protocol.framing import Progress
from packtrain.protocol.hosting import Eject
from packtrain.protocol.runner import (
    OWNER,
    STOPPED,
    Done,
    Generate,
    Hold,
    Holding,
    PromptInfo,
    Queued,
    RejectedError,
    ReplyEvent,
    Token,
    new_request_id,
)
from packtrain.system.awake import staying_awake
from packtrain.system.tasks import Background, cancel, unless_set

log = logging.getLogger(__name__)

T = TypeVar("T")


class StoppedError(Exception):
    """The caller stopped its request while that was waiting."""


@dataclass(frozen=True)
class Runner:
    """The runner that holds the model now."""

    model: ActiveModel
    session: RunnerSession
    # Its node, as the planner saw it.
    site: Site


@dataclass
class _Reply:
    """What a caller has been given so far, from which each new runner goes on."""

    request: Generate
    # The wait for another's reply does not count.
    started: float = field(default_factory=time.perf_counter)
    tokens: list[int] = field(default_factory=list)
    prompt: PromptInfo | None = None
    first_token_s: float = 0.0
    is_queued: bool = False

    def rest(self, attempt: int) -> Generate:
        request, most = self.request, self.request.sampling.max_tokens
        return replace(
            request,
            id=f"{request.id}-{attempt}",
            sampling=replace(request.sampling, max_tokens=most and most - len(self.tokens)),
            reply_start=(*request.reply_start, *self.tokens),
            earlier=self.prompt or request.earlier,
        )

    def whole(self, last_part: Done) -> Done:
        first_token_s = self.first_token_s or last_part.first_token_s
        return replace(last_part, tokens=len(self.tokens), first_token_s=first_token_s)


class LoadedModel:
    """A model that the user has asked for. It writes replies, and loads itself again after a fault."""

    def __init__(
        self, recovery: Recovery, launcher: Launcher, corrections: SpeedCorrections, emit: Emit
    ) -> None:
        self.state: ModelState = Unloaded()
        self.recovery = recovery
        # A recovery finds another if the file has been replaced.
        self.header = recovery.request.model.header
        self.runner: Runner | None = None
        self._launcher = launcher
        self._corrections = corrections
        self._emit = emit
        # Why there is no runner.
        self._loss: PacktrainError = UnloadedError()
        self._faults = FaultCount()
        # Held while one runner gives way to the next.
        self._reloading = asyncio.Lock()
        # The latest reload that a request began, and how many requests wait for one.
        self._reload: asyncio.Task[str] | None = None
        self._awaiting_reload = 0
        self._closed = asyncio.Event()
        self._resources = contextlib.AsyncExitStack()
        self._listening, self._awaiting_return = Background(), Background()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    async def load(self, snapshot: PoolSnapshot, plan: Plan) -> ActiveModel:
        """Starts its first runner. If it fails, the model is closed."""

        async def load() -> ActiveModel:
            async with self._reloading:
                try:
                    return await self._start(snapshot, plan)
                except FaultError:
                    if not self.recovery.policy.recovers:
                        raise
                return await self._recover(time.monotonic(), is_first_load=True)

        try:
            return await self._unless_closed(load())
        except BaseException:
            await self.close(eject=None)
            raise

    async def generate(
        self, request: Generate, stop: asyncio.Event | None = None
    ) -> AsyncGenerator[ReplyEvent | RecoveryEnded, None]:
        """One reply, which ends with Done or raises. Setting `stop` ends it early, and so does closing it."""
        reply, stop = _Reply(replace(request, id=new_request_id())), stop or asyncio.Event()
        author, attempts = self.header, itertools.count(1)
        while len(reply.tokens) != request.sampling.max_tokens:
            if not (runner := self.runner):
                try:
                    if note := await unless_set(stop, self._reload_for(reply), StoppedError):
                        yield RecoveryEnded(note)
                except StoppedError:
                    yield reply.whole(STOPPED)
                    return
                continue
            if (reply.tokens or request.reply_start) and not self.header.is_same_as(author):
                raise PacktrainError(
                    f"The file of {self.header.name} has changed since this reply began",
                    "ask again, for a reply from the new one",
                )
            author, events = self.header, runner.session.request(reply.rest(next(attempts)), stop)
            with staying_awake(), self._outlasting(runner):
                async with contextlib.aclosing(events):
                    while not isinstance(event := await anext(events), Done):
                        self._note(reply, event)
                        yield event
                self.learn_from(event)
                yield reply.whole(event)
                return
        yield reply.whole(replace(STOPPED, ending="max_tokens"))

    async def generate_once(self, request: Generate) -> list[ReplyEvent]:
        """All of a reply's events, for measuring: a fault is raised, and nothing is learnt from its speed."""
        events = self.require_runner().session.request(replace(request, id=new_request_id()), asyncio.Event())
        return [each async for each in events]

    def require_runner(self) -> Runner:
        if not self.runner:
            raise self._loss
        return self.runner

    def learn_from(self, done: Done) -> None:
        """Corrects later predictions by the speed of a reply that the runner has just written."""
        if self.runner:
            self._corrections.learn_from_reply(self.runner.model, self.runner.site, done)

    @contextlib.asynccontextmanager
    async def between_replies(self, scope: str, stop: asyncio.Event) -> AsyncIterator[None]:
        """Waits for the scope's turn in the runner's queue, and keeps other replies from beginning."""
        async with contextlib.AsyncExitStack() as holding:
            while True:
                # A program waits for a reply that is being recovered. The user does not.
                if not self.runner and scope != OWNER:
                    await unless_set(stop, self._reload_for(None), StoppedError)
                if not (runner := self.runner):
                    break
                events = runner.session.request(Hold(new_request_id(), scope), stop)
                holding.push_async_callback(events.aclose)
                with self._outlasting(runner):
                    while not isinstance(event := await anext(events), Holding | Done):
                        pass
                    if isinstance(event, Done):
                        raise StoppedError
                    break
            yield

    async def restore(self) -> None:
        """Loads the model as the user first asked for it. A reply goes on there."""

        async def restore() -> None:
            async with self._reloading:
                self._set_state(Reloading(self._last_seen, "restoring"))
                with self._settling():
                    found = await self.recovery.original_plan(self.runner.model if self.runner else None)
                    await self._start(*found)

        await self._unless_closed(restore())

    def agree_to_transfer(self) -> None:
        self.recovery.agreed.set()
        if isinstance(self.state, Reloading):
            self._set_state(replace(self.state, step=None))

    async def close(self, eject: Eject | None) -> None:
        """Ends it for good. Without `eject`, a runner on another computer stays loaded there."""
        self._closed.set()
        await self._awaiting_return.close()
        async with self._reloading:
            try:
                await self._end_runner(eject)
            finally:
                self._set_state(Unloaded())

    def eject_for(self, snapshot: PoolSnapshot, plan: Plan) -> Eject | None:
        """How the runner makes way for that load: a hosted one stays if the load would only attach to it."""
        model = self.runner and self.runner.model
        is_same = model and model.header.is_same_as(snapshot.model.header) and model.plan.loads_like(plan)
        return None if is_same else Eject(only_if_alone=True)

    @property
    def _last_seen(self) -> ActiveModel | None:
        return None if isinstance(self.state, Unloaded) else self.state.model

    async def _unless_closed(self, work: Awaitable[T]) -> T:
        return await unless_set(self._closed, work, UnloadedError)

    @contextlib.contextmanager
    def _outlasting(self, runner: Runner) -> Iterator[None]:
        """Swallows the error that says that this runner has gone, if another may follow it."""
        try:
            yield
        except PacktrainError as error:
            if isinstance(error, RejectedError) or self.is_closed or self.runner is runner:
                raise

    @contextlib.contextmanager
    def _settling(self) -> Iterator[None]:
        """Leaves Reloading, also if that fails or is cancelled."""
        try:
            yield
        finally:
            if isinstance(self.state, Reloading) and self.state.model and not self.is_closed:
                lost = Lost(self.state.model, *_alarm(self._loss))
                self._set_state(Ready(self.runner.model) if self.runner else lost)

    def _note(self, reply: _Reply, event: ReplyEvent) -> None:
        if isinstance(event, Token):
            reply.first_token_s = reply.first_token_s or time.perf_counter() - reply.started
            reply.tokens.append(event.id)
            self._faults.note_token()
        elif isinstance(event, Progress):
            self._faults.note_prompt(event.fraction)
        elif isinstance(event, Queued):
            reply.is_queued = True
        elif isinstance(event, PromptInfo):
            if reply.is_queued and not reply.prompt:
                reply.started = time.perf_counter()
            reply.prompt = replace(event, so_far=())
            self._faults.begin_reply(reply.request.id)

    async def _reload_for(self, reply: _Reply | None) -> str:
        """The first reply to get here begins a reload for all, and is told what happened. The others wait.

        They leave in the order that they came, so the reply that was cut is the first in the new runner.
        """
        since = time.monotonic()

        async def reload() -> str:
            async with self._reloading:
                if self.runner or not reply or self.is_closed:
                    return ""
                self._faults.begin_reply(reply.request.id)
                fault = self._loss
                with self._settling():
                    model = await self._recover(since)
                # Quietly attaching again, as after the laptop's sleep, is not worth a line.
                return what_happened(fault, model.plan) if reply.tokens or not model.was_running else ""

        self._awaiting_reload += 1
        try:
            while self._reload and not self._reload.done():
                await asyncio.wait([self._reload])
            self._reload = asyncio.create_task(self._unless_closed(reload()))
            return await asyncio.shield(self._reload)
        finally:
            self._awaiting_reload -= 1
            # A program that hangs up leaves a load running, since its next try would only repeat it.
            is_waiting = isinstance(self.state, Reloading) and isinstance(self.state.step, Waiting)
            is_unwanted = is_waiting or (reply and reply.request.scope == OWNER)
            if self._reload and is_unwanted and not self._awaiting_reload:
                await cancel(self._reload)

    async def _recover(self, since: float, *, is_first_load: bool = False) -> ActiveModel:
        """`since` is when the wait for it began, so that requests which wait together give up together."""
        cause = self._loss.cause
        await self._awaiting_return.close()
        while True:
            fault = self._loss
            if (faults := self._faults.add(fault)) >= MAX_FRUITLESS_FAULTS:
                log.info("Giving up on %s after %d faults in a row", self.header.name, faults)
                raise PacktrainError(fault.problem.after("This keeps happening:"), lost=fault.lost)
            log.info("Recovering %s from fault %d in a row: %s", self.header.name, faults, fault.cause)
            problem, lost = _alarm(fault)
            self._emit(Recovering(problem, lost))
            self._set_state(Reloading(self._last_seen, "recovering", lost))
            # A device gets a second chance. After that, the rest are tried without it.
            suspects = fault.lost if faults > 1 else ()
            awaited = fault.lost if is_first_load and fault.kind == "stall" else ()
            found = await self.recovery.wait_for_plan(cause, suspects, since, self._report, awaited)
            with contextlib.suppress(PacktrainError):  # it is now the loss
                model = await self._start(*found)
                self._awaiting_return.start(self._offer_original(model))
                return model
            since = time.monotonic()

    async def _offer_original(self, model: ActiveModel) -> None:
        with contextlib.suppress(UnloadedError):
            plan = await self._unless_closed(self.recovery.original_plan_once_back(model))
            if plan and self._last_seen is model:
                self._emit(OriginalPlanAvailable(plan))
                if self.recovery.policy.switches_back:
                    await self._switch_back()

    async def _switch_back(self) -> None:
        try:
            async with self.between_replies(OWNER, asyncio.Event()):
                await self.restore()
        except PacktrainError as error:
            self._emit(SwitchBackFailed(f"The first plan could not be had again. {error}"))

    async def _start(self, snapshot: PoolSnapshot, plan: Plan) -> ActiveModel:
        """Starts a runner, in place of any that there is."""
        await self._end_runner(self.eject_for(snapshot, plan))
        started, model = time.perf_counter(), snapshot.model
        log.info("Loading %s: %s", model.header.name, describe(plan))
        self._report(Progress("Starting the engine", 0))
        try:
            with staying_awake():
                launch = self._launcher.launch(model, plan, self._report)
                session = await self._resources.enter_async_context(launch)
        except PacktrainError as error:
            log.info("The load of %s failed: %s", model.header.name, error.cause)
            self._launcher.note_failure(plan, error, was_loaded=False)
            self._loss = error
            raise
        loaded, seconds = session.loaded, time.perf_counter() - started
        self.header = replace(model.header, content_id=loaded.content_id or model.header.content_id)
        active = ActiveModel(
            self.header,
            model.holder,
            plan,
            loaded.devices,
            seconds,
            loaded.transfers,
            loaded.was_running,
            loaded.efforts,
            loaded.sampling,
        )
        log.info(
            "%s %s in %.1f s", "Attached to" if loaded.was_running else "Loaded", self.header.name, seconds
        )
        site = next(each for each in snapshot.sites if each.name == plan.layout.runs_on)
        self.runner, self._loss = Runner(active, session, site), UnloadedError()
        self._listening.start(self._listen(self.runner))
        self._faults.note_loaded()
        self._corrections.learn_from_load(active)
        self._set_state(Ready(active))
        return active

    async def _end_runner(self, eject: Eject | None) -> None:
        runner, self.runner = self.runner, None
        await self._listening.close()
        try:
            if runner and eject and isinstance(runner.session.stream, HostedLink):
                await runner.session.stream.eject(eject)
        finally:
            await self._resources.aclose()

    async def _listen(self, runner: Runner) -> None:
        try:
            await runner.session.listen()
        except PacktrainError as error:
            log.info("Lost %s (%s): %s", self.header.name, error.kind, error.cause)
            self.runner, self._loss = None, error
            self._launcher.note_failure(runner.model.plan, error, was_loaded=True)
            if isinstance(error, EjectedError) or not self.recovery.policy.recovers:
                self._closed.set()
                self._set_state(Unloaded(str(error)))
            elif isinstance(self.state, Ready):
                self._set_state(Lost(runner.model, *_alarm(error)))
            await self._resources.aclose()

    def _report(self, step: Progress | Waiting) -> None:
        if isinstance(step, Progress):
            self._faults.note_step(step)
        elif self._reload and not self._awaiting_reload:
            self._reload.cancel()  # nobody is left to wait for a computer
        if isinstance(self.state, Reloading):
            self._set_state(replace(self.state, step=step))
        self._emit(LoadProgress(step) if isinstance(step, Progress) else step)

    def _set_state(self, state: ModelState) -> None:
        if state != self.state:
            self.state = state
            self._emit(ModelChanged(state))


def _alarm(error: PacktrainError) -> tuple[str, tuple[str, ...]]:
    """The problem and the lost devices to show: none if the model was only idle."""
    return ("", ()) if error.kind == "idle" else (str(error), error.lost)
