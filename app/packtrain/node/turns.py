"""Who uses the loaded model next."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from packtrain.errors import PacktrainError
from packtrain.processes.tasks import first_of

# The person in the chat, who waits for one reply at a time and is never turned away.
OWNER = "owner"
MOST_WAITING_FOR_ONE = 32
MOST_WAITING = 128


class QueueFullError(PacktrainError):
    def __init__(self) -> None:
        super().__init__("Too many requests are waiting for the model", "try again shortly")


class Turns:
    """Callers take turns, so that one's backlog holds up nobody else. Its own requests keep their order."""

    def __init__(self) -> None:
        # The caller whose turn it is.
        self.holder: str | None = None
        # In the order that they will be served.
        self._lines: dict[str, deque[asyncio.Event]] = {}

    @property
    def is_taken(self) -> bool:
        return self.holder is not None

    @property
    def waiting(self) -> int:
        return sum(map(len, self._lines.values()))

    @contextlib.asynccontextmanager
    async def taken(self, caller: str, stop: asyncio.Event) -> AsyncIterator[bool]:
        """Gives False if the caller stopped while it was waiting."""
        ours = asyncio.Event()
        if not self.is_taken:
            self.holder = caller
            ours.set()
        elif caller == OWNER or (
            self.waiting < MOST_WAITING and len(self._lines.get(caller, ())) < MOST_WAITING_FOR_ONE
        ):
            self._lines.setdefault(caller, deque()).append(ours)
        else:
            raise QueueFullError
        try:
            if not ours.is_set():
                await first_of(ours.wait(), stop.wait())
            yield ours.is_set() and not stop.is_set()
        finally:
            if ours.is_set():
                self._pass_on(caller)
            else:
                self._leave(caller, ours)

    def _pass_on(self, served: str) -> None:
        if served in self._lines:
            self._lines[served] = self._lines.pop(served)
        self.holder = next(iter(self._lines), None)
        if self.holder is not None:
            place = self._lines[self.holder][0]
            place.set()
            self._leave(self.holder, place)

    def _leave(self, caller: str, place: asyncio.Event) -> None:
        self._lines[caller].remove(place)
        if not self._lines[caller]:
            del self._lines[caller]
