"""One reload for however many requests need it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from packtrain.errors import PacktrainError
from packtrain.system.tasks import cancel

log = logging.getLogger(__name__)

T = TypeVar("T")


class SharedReload(Generic[T]):
    """Runs one reload at a time, in a task that outlasts the request which began it."""

    def __init__(self) -> None:
        self._task: asyncio.Task[T] | None = None
        self._waiting = 0

    async def run(
        self, reload: Callable[[], Coroutine[Any, Any, T]], is_worth_finishing: Callable[[], bool]
    ) -> T:
        """Waits for any reload under way, and then runs this one, which may find nothing left to do.

        Requests leave in the order that they came. If the last is cancelled, it is asked about the reload.
        """
        self._waiting += 1
        try:
            while self._task and not self._task.done():
                await asyncio.wait([self._task])
            self._task = asyncio.create_task(reload())
            self._task.add_done_callback(_note_failure)
            return await asyncio.shield(self._task)
        finally:
            self._waiting -= 1
            if self._task and not self._waiting and not is_worth_finishing():
                await cancel(self._task)

    def cancel_if_abandoned(self) -> None:
        if self._task and not self._waiting:
            self._task.cancel()


def _note_failure(task: asyncio.Task[Any]) -> None:
    """The request that began it may have gone."""
    if not task.cancelled() and (error := task.exception()) and not isinstance(error, PacktrainError):
        log.error("A reload failed", exc_info=error)
