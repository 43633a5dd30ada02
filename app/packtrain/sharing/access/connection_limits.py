"""How many connections a gate holds, and whose."""

import asyncio
import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from packtrain.errors import PacktrainError

MAX_STRANGERS = 64
# A load takes about five.
MAX_PER_NODE = 32
MAX_PAIRED = 256


class TooManyConnectionsError(PacktrainError):
    """A caller already has as many connections as it may."""

    def __init__(self) -> None:
        super().__init__("That computer has too many connections", "close other programs that use it")


class ConnectionLimits:
    """Counts a gate's connections, so that no kind of caller can keep the others out."""

    def __init__(self, own_certificate: bytes) -> None:
        self._own_certificate = own_certificate
        # With their hosts, the oldest first.
        self._strangers: dict[asyncio.Task[Any], str] = {}
        self._paired: Counter[bytes] = Counter()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def stranger(self, host: str) -> Iterator[None]:
        """Counts a task whose caller has shown no certificate yet. It may be cancelled to make room.

        Refusing the newest would let idle connections lock a borrower out. So the busiest host loses its
        oldest, and a borrower is through the handshake long before it is that.
        """
        task = asyncio.current_task()
        assert task
        self._strangers[task] = host
        if len(self._strangers) > MAX_STRANGERS:
            counts = Counter(self._strangers.values())
            oldest = max(self._strangers, key=lambda each: counts[self._strangers[each]])
            del self._strangers[oldest]
            oldest.cancel()
        try:
            yield
        finally:
            self._strangers.pop(task, None)

    @contextlib.contextmanager
    def paired(self, certificate: bytes) -> Iterator[None]:
        """Counts a known caller's connection, from any thread. Borrowers cannot keep the owner out."""
        with self._lock:
            is_full = self._paired.total() >= MAX_PAIRED and certificate != self._own_certificate
            if is_full or self._paired[certificate] >= MAX_PER_NODE:
                raise TooManyConnectionsError
            self._paired += {certificate: 1}
        try:
            yield
        finally:
            with self._lock:
                self._paired -= {certificate: 1}
