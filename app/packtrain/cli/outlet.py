"""Standard output and error that never hold up or fail the code that writes to them."""

import io
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from packtrain.system.tasks import start_thread
from packtrain.units import KB, MB

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# A write waits this long for a reader who has kept up, so that two streams to one place stay in order.
GRACE_S = 0.1
MOST_UNREAD_BYTES = 1 * MB
_PIECE_BYTES = 64 * KB


class Outlet(io.RawIOBase):
    """A stream that a thread writes out at its reader's pace. After a `failure`, it discards everything."""

    def __init__(self, descriptor: int) -> None:
        self.failure: OSError | None = None
        # Called on the thread.
        self.on_failure: Callable[[], object] = lambda: None
        # Whether to discard what comes while too much is unread.
        self.is_bounded = False
        # With no buffer, whose lock a stuck thread would hold when Python exits.
        self._file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115
        self._unread = bytearray()
        self._changed = threading.Condition()
        self.text = io.TextIOWrapper(self, "utf-8", "replace", line_buffering=True)  # type: ignore[type-var]
        start_thread(self._write_out)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    def write(self, data: "ReadableBuffer", /) -> int:
        with self._changed:
            backlog = len(self._unread)
            if not self.failure and not (self.is_bounded and backlog > MOST_UNREAD_BYTES):
                self._unread += data
                self._changed.notify_all()
                self._changed.wait_for(lambda: backlog or not self._unread, GRACE_S)
        return len(memoryview(data))

    def wait_until_written(self, timeout_s: float | None) -> None:
        self.text.flush()
        with self._changed:
            self._changed.wait_for(lambda: not self._unread, timeout_s)

    def _write_out(self) -> None:
        while not self.failure:
            with self._changed:
                self._changed.wait_for(lambda: self._unread)
                piece = self._unread[:_PIECE_BYTES]
            try:
                # Nothing is written if the stream is full and another program has made it non-blocking.
                while not (written := self._file.write(piece)):
                    time.sleep(GRACE_S)
            except OSError as error:
                self.failure = error
            with self._changed:
                del self._unread[: None if self.failure else written]
                self._changed.notify_all()
        self.on_failure()
