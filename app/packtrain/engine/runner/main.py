"""The child that holds one loaded model. It is disposable: the engine aborts when a worker is lost."""

import queue
import threading
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from packtrain.engine.native.devices import local_handle
from packtrain.engine.remote.devices import PlannedDevices
from packtrain.engine.runner.inspector import Inspector
from packtrain.engine.runner.outbox import Outbox
from packtrain.engine.runner.request_queue import RequestQueue
from packtrain.engine.runner.watchdog import Watchdog
from packtrain.errors import PacktrainError
from packtrain.planning.cost.route import route
from packtrain.processes.parent import Parent
from packtrain.protocol.framing import Message, Progress
from packtrain.protocol.gate import HEARTBEAT_S
from packtrain.protocol.runner import (
    STOPPED,
    CacheSize,
    Confirmed,
    Forget,
    Generate,
    Hold,
    Holding,
    LimitCache,
    Load,
    Loaded,
    Park,
    Proceed,
    PromptInfo,
    Rejected,
    ReplyPart,
    Request,
    SaveState,
    Stop,
    Token,
)
from packtrain.protocol.sampling import Efforts
from packtrain.storage.file_state import FileChangedError, FileWatch, check_unchanged, file_id, stamp_of
from packtrain.system.tasks import start_thread

if TYPE_CHECKING:
    from packtrain.engine.native.model import EngineModel


class Inbox:
    """What the parent has sent. It is filled on the reading thread, so that Stop is heard during a reply."""

    def __init__(self, parent: Parent, remote: PlannedDevices) -> None:
        self.proceed: queue.SimpleQueue[Proceed] = queue.SimpleQueue()
        self.requests = RequestQueue(parent.send)
        self._parent = parent
        self._remote = remote

    def take(self, message: Proceed | Request | Stop | Park | Forget | LimitCache) -> None:
        match message:
            case Proceed():
                self.proceed.put(message)
            case Generate() | Hold() | SaveState():
                self.requests.add(message)
            case Stop(request):
                self.requests.stop(request)
            case Park(parked):
                self._remote.park(parked)
            case LimitCache():
                self._parent.send(CacheSize(0))


class LoadReporter:
    """Reports how far a load is. The engine runs ahead of the lenders, which get only references."""

    def __init__(self, parent: Parent, load: Load, remote: PlannedDevices, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._done = (0.0, 0)
        layout = load.plan.layout
        self._parent = parent
        self._remote = remote
        self._step = (
            f"Loading the model on {' and '.join(layout.lenders)}" if layout.lenders else "Loading the model"
        )
        self._remote_bytes = sum(
            load.plan.memory[d.id].weights for d in layout.devices if d.node != layout.runs_on
        )
        self._engine = self._reported = 0.0
        self._lock = threading.Lock()

    def report(self, engine: float | None = None) -> None:
        with self._lock:
            self._engine = self._engine if engine is None else engine
            if (done := (self._engine, self._remote.weights_bytes())) != self._done:
                self._done = done
                self._watchdog.feed(self._watchdog.load_step_s)
            remote = self._remote.weights_bytes() / self._remote_bytes if self._remote_bytes else 1.0
            if (fraction := min(self._engine, remote, 1.0)) >= self._reported:
                self._reported = fraction + 0.005
                self._parent.send(Progress(self._step, fraction))

    def follow_lenders(self) -> None:
        """Reports while the engine waits for them, until the load is complete."""
        while self._reported <= 1:
            time.sleep(HEARTBEAT_S / 5)
            self.report()

    def end(self) -> None:
        with self._lock:
            self._reported = 2.0


def run_runner(parent: Parent) -> None:
    """Loads the model for `child_runner`, then serves the requests of a RunnerSession, one at a time."""
    load = parent.receive(Load)
    remote = PlannedDevices(load, parent.fail)
    inbox = Inbox(parent, remote)
    parent.listen(Proceed | Request | Stop | Park | Forget | LimitCache, inbox.take)
    watchdog = Watchdog(load, remote, parent.fail)
    inspector = Inspector(load.plan.layout)
    llama, files = _load(parent, load, remote, inbox, watchdog)

    from packtrain.engine.native.log import engine_errors_explained
    from packtrain.engine.runner.generation import generate

    outbox = Outbox(lambda *events: parent.send(ReplyPart(request.id, events)))

    prompt_tokens, batch = 0, load.plan.options.batch

    def send(message: Message) -> None:
        nonlocal prompt_tokens
        try:
            files.check()
        except FileChangedError as error:
            parent.fail(error)
        if request.inspect and isinstance(message, Token):
            message = replace(message, inspection=inspector.inspect(llama))
        outbox.put(message)
        if isinstance(message, PromptInfo):
            prompt_tokens = message.prompt_tokens + len(request.reply_start)
        next_step = (llama.n_tokens, 1) if isinstance(message, Token) else (prompt_tokens, batch)
        watchdog.feed(watchdog.limit_s(*next_step))

    scope = ""
    while True:
        with remote.idle():
            turn, stop = inbox.requests.next()
        if isinstance(turn, Hold):
            parent.send(ReplyPart(turn.id, (Holding(),)))
            stop.wait()
            parent.send(ReplyPart(turn.id, (STOPPED,)))
            continue
        if isinstance(turn, SaveState):
            parent.send(ReplyPart(turn.id, (STOPPED,)))
            continue
        request = turn
        if request.scope != scope:
            scope = request.scope
            llama.reset()  # type: ignore[no-untyped-call]
        with (
            engine_errors_explained("The reply could not go on"),
            watchdog.watching(watchdog.limit_s(0, batch)),
        ):
            try:
                send(generate(llama, request, stop, send, remote.traffic))
            except PacktrainError as error:
                send(Rejected.of(error))


def _load(
    parent: Parent, request: Load, remote: PlannedDevices, inbox: Inbox, watchdog: Watchdog
) -> tuple["EngineModel", FileWatch]:
    # llama_cpp takes a while to import, which passes while the lenders start their workers.
    from packtrain.engine.runner.loading import dry_run, load, report_placement
    from packtrain.engine.runner.sampler import sampling_defaults

    path, plan, layout = request.paths[0], request.plan, request.plan.layout
    handles = {
        each.id: local_handle(each.name) for each in layout.devices_on(layout.runs_on)
    } | remote.handles()
    if request.header.file_id:
        check_unchanged(request.paths, request.header.file_id)
    with watchdog.watching(watchdog.load_step_s):
        confirmed = dry_run(path, plan, handles)
    parent.send(Confirmed(confirmed))
    progress = LoadReporter(parent, request, remote, watchdog)
    manifest = inbox.proceed.get().manifest
    # A replica in the store has no id until it is whole, which it is now.
    whole = request.header.file_id or file_id(stamp_of(request.paths))
    files = FileWatch(request.paths, heeds_change_time=True)
    if manifest:
        steps = route(request.header.profile, layout)
        remote.supply(request.header.name, request.paths, manifest, steps, confirmed)
        start_thread(progress.follow_lenders)
    with watchdog.watching(watchdog.load_step_s):
        llama = load(path, plan, handles, progress.report)
        progress.end()
    check_unchanged(request.paths, whole)
    placed = report_placement(llama, layout, handles, confirmed)
    content_id, sampling = manifest.id if manifest else None, sampling_defaults(llama.metadata)
    efforts = Efforts(("none", "medium"), "medium") if request.header.has_reasoning_switch else Efforts()
    parent.send(Loaded(placed, remote.transfers(), content_id=content_id, efforts=efforts, sampling=sampling))
    return llama, files
