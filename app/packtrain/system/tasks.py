"""Starting, racing and ending tasks and threads."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Generator
from threading import Thread
from typing import Any, NoReturn, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_PROGRESS_STEP = 0.005


class Background:
    """Tasks that end with their owner. Unlike in a TaskGroup, one that fails leaves the others running."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def wait(self, most_s: float) -> None:
        """Waits for those that are running to end, but only so long."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=most_s)

    async def close(self) -> None:
        await cancel(*self._tasks)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_of(*work: Awaitable[T]) -> T:
    """The result or error of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await cancel(*tasks)


async def unless_set(event: asyncio.Event, work: Awaitable[T], error: type[Exception]) -> T:
    """The work's result. Cuts it short, and raises `error`, if the event is set first."""

    async def raise_when_set() -> NoReturn:
        await event.wait()
        raise error

    return await first_of(raise_when_set(), work)


def start_thread(work: Callable[..., object], *arguments: object) -> Thread:
    thread = Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def call_from_thread(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Has the loop make the call, unless it has ended: a thread may outlast it."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


async def in_steps(steps: Generator[float, None, T], on_progress: Callable[[float], object]) -> T:
    """Runs a generator on a thread. It yields the fraction done, and stops there if we are cancelled."""
    loop = asyncio.get_running_loop()
    cancelled = False

    def run() -> T:
        reported = -1.0
        with contextlib.closing(steps):
            while not cancelled:
                try:
                    fraction = next(steps)
                except StopIteration as end:
                    result: T = end.value
                    return result
                if fraction - reported >= _PROGRESS_STEP:
                    reported = fraction
                    loop.call_soon_threadsafe(on_progress, fraction)
        raise asyncio.CancelledError

    try:
        return await asyncio.to_thread(run)
    finally:
        cancelled = True
