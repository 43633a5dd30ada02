"""Lets ordinary code wait for coroutines, also where a loop is already running, as in a notebook."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from packtrain.errors import PacktrainError
from packtrain.system.forks import FORKED
from packtrain.system.tasks import call_from_thread, start_thread

T = TypeVar("T")


class LoopThread:
    """An event loop on a thread of its own. It does not keep the process from exiting."""

    def __init__(self) -> None:
        self.is_closed = False
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self.resources = contextlib.AsyncExitStack()
        self._thread = start_thread(self._run)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which has no thread."""
        return os.getpid() != self._pid

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work on the loop, and waits for its result. Ctrl-C cancels it."""
        if self.is_inherited:
            work.close()
            raise PacktrainError(FORKED)
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def call_soon(self, callback: Callable[[], object]) -> None:
        call_from_thread(self._loop, callback)

    def hold(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Enters it, until `close`. A failure closes this."""
        try:
            return self.call(self.resources.enter_async_context(resource))
        except BaseException:
            self.close()
            raise

    def begin_closing(self) -> None:
        self.is_closed = True
        self.call_soon(self._closing.set)

    def close(self, deadline_s: float | None = None) -> None:
        self.begin_closing()
        if not sys.is_finalizing():  # by then the thread has been stopped
            self._thread.join(deadline_s)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(self.resources.aclose())


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    with contextlib.closing(LoopThread()) as loop:
        return loop.call(work)
