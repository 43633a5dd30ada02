"""The engine's link to a plain rpc-server. Writes are joined, and one connection is held."""

import selectors
import socket
import sys
import threading
from collections.abc import Callable

from packtrain.errors import FaultError, PacktrainError, Problem
from packtrain.network.near_end import NearEnd
from packtrain.network.plain import PlainLink, silent_server
from packtrain.processes.channel import SocketChannel
from packtrain.protocol.gate import SILENCE_LIMIT_S
from packtrain.units import KB

# The other system answers these probes by itself, however busy the server is. macOS has its own name for one.
KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPALIVE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3}
# So few bytes fit in a busy server's socket buffer, so only a dead link leaves them unacknowledged.
SURELY_BUFFERED = 64 * KB


class PlainEnd(NearEnd):
    """`fail` hears once of the link's loss."""

    def __init__(
        self,
        link: PlainLink,
        device_ids: tuple[str, ...],
        fail: Callable[[PacktrainError], object],
        deadline_s: float | None = None,
    ) -> None:
        link.socket.settimeout(deadline_s)
        link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in KEEPALIVE.keys() & vars(socket).keys():
            link.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE[name])
        super().__init__(SocketChannel(link.socket), link.hello, self._report)
        self.loss: PacktrainError | None = None
        self._name = str(link.address)
        self._device_ids = device_ids
        self._fail = fail
        self._reading = threading.Lock()
        # Sent since the last reply.
        self._unanswered_bytes = 0

    def read(self, size: int, /) -> bytes:
        with self._reading:
            return super().read(size)

    def look_for_loss(self) -> None:
        """While no reply is due, nobody reads from the link. Nothing is sent for this."""
        if self.loss or not self._reading.acquire(blocking=False):
            return
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self._link.socket, selectors.EVENT_READ)
                if selector.select(0) and not self._link.socket.recv(1, socket.MSG_PEEK):
                    raise ConnectionResetError("the connection closed")
        except OSError as error:
            self._lose(error)
        finally:
            self._reading.release()

    def _send(self, data: bytes) -> None:
        self._unanswered_bytes += len(data)
        if sys.platform == "linux":
            limit_ms = int(SILENCE_LIMIT_S * 1000) if self._unanswered_bytes <= SURELY_BUFFERED else 0
            self._link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limit_ms)
        super()._send(data)

    def _answer(self, data: bytes) -> None:
        self._unanswered_bytes = 0
        super()._answer(data)

    def _report(self, error: OSError) -> None:
        if self.loss:
            return
        broke = Problem(f"The link to the server at {self._name} broke", "check that it is still running")
        is_silent = isinstance(error, TimeoutError)
        loss = (
            silent_server(self._name, self._device_ids)
            if is_silent
            else FaultError(broke, lost=self._device_ids)
        )
        self._fail(loss)
        self.loss = loss
