"""The only way between Qt's thread and the node's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from packtrain.errors import PacktrainError
from packtrain.node.events import Emit, StorageProblem
from packtrain.node.node import Node
from packtrain.storage.home import Home
from packtrain.storage.salvage import set_aside_if_damaged
from packtrain.system.loop_thread import LoopThread
from packtrain.system.tasks import Background
from packtrain.ui.wording import worded

log = logging.getLogger(__name__)

T = TypeVar("T")
NodeCall = Callable[[Node], Awaitable[T]]

CLOSE_DEADLINE_S = 10.0


class Job:
    """A command on its way. Once it is cancelled, neither of its callbacks is called."""

    def __init__(self, loop: LoopThread) -> None:
        self.is_cancelled = False
        self.task: asyncio.Task[None] | None = None
        self._loop = loop

    def cancel(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            self._loop.call_soon(lambda: self.task and self.task.cancel())


class Bridge(QObject):
    """Runs the node on its own thread. Events and callbacks reach Qt in the order that they happened."""

    _posted = Signal(object)

    def __init__(self, on_event: Emit) -> None:
        super().__init__()
        self._on_event = on_event
        self._node: Node | None = None
        self._loop = LoopThread()
        self._jobs = Background()
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def run(
        self,
        command: NodeCall[T],
        on_error: Callable[[str], object],
        on_done: Callable[[T], object] = lambda result: None,
    ) -> Job:
        """The command runs on the node's thread, and the callbacks on Qt's."""
        job = Job(self._loop)

        def answer(callback: Callable[[], object]) -> None:
            self.post(lambda: job.is_cancelled or callback())

        async def perform() -> None:
            try:
                answer(partial(on_done, await command(await self._open_node())))
            except PacktrainError as error:
                answer(partial(on_error, worded(error.problem)))
            except Exception:
                log.exception("A command failed")
                answer(partial(on_error, "That failed unexpectedly; the log has the details."))

        def start() -> None:
            job.task = self._jobs.start(perform())

        if not self._loop.is_closed:
            self._loop.call_soon(start)
        return job

    def post(self, call: Callable[[], object]) -> None:
        """Has Qt's thread make the call. Any thread may ask."""
        self._posted.emit(call)

    def close(self) -> None:
        """Returns once the node and its children have ended."""
        self._loop.close(CLOSE_DEADLINE_S)

    def _deliver(self, call: Callable[[], object]) -> None:
        if not self._loop.is_closed:
            call()

    async def _open_node(self) -> Node:
        """Left to the first command, so that a node that cannot open is that command's error."""
        if not self._node:
            home = Home.open()
            home.start_logging()
            if problem := set_aside_if_damaged(home) or home.full_disk_warning():
                self.post(partial(self._on_event, StorageProblem(problem)))
            node = Node(home, lambda event: self.post(partial(self._on_event, event)))
            self._node = await self._loop.resources.enter_async_context(node)
            self._loop.resources.push_async_callback(self._jobs.close)
        return self._node
