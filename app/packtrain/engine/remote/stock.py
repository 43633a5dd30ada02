"""The stock form of a RemoteNode: llama.cpp's own rpc-server, which has no gate, lease or store."""

import logging
import selectors
import socket
import sys
import threading
import time
from typing import Self

from packtrain.errors import FaultError, PacktrainError
from packtrain.network.stock.link import StockLink, silent_server
from packtrain.network.tunnel.loopback import EnginePort
from packtrain.network.tunnel.near_end import NearEnd, OnLoss
from packtrain.processes.channel import SocketChannel
from packtrain.protocol import rpc
from packtrain.protocol.content import Transfer
from packtrain.protocol.gate import HEARTBEAT_S, SILENCE_LIMIT_S, Address
from packtrain.protocol.rpc import RpcCommand
from packtrain.system.tasks import start_thread
from packtrain.units import KB

log = logging.getLogger(__name__)

# It may still be freeing what the last runner had there.
GREETING_DEADLINE_S = 10.0
# The other system answers these probes by itself, however busy the server is. macOS has its own name for one.
KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPALIVE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3}
# So few bytes fit in a busy server's socket buffer, so only a dead link leaves them unacknowledged.
SURELY_BUFFERED = 64 * KB


class StockNode(NearEnd):
    """The one connection to a stock server, with a port for our own engine. `fail` hears once of its loss."""

    def __init__(
        self, link: StockLink, device_ids: tuple[str, ...], fail: OnLoss, deadline_s: float | None = None
    ) -> None:
        link.socket.settimeout(deadline_s)
        link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in KEEPALIVE.keys() & vars(socket).keys():
            link.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE[name])
        super().__init__(SocketChannel(link.socket), link.hello, self._report)
        self.loss: PacktrainError | None = None
        self.device_names = tuple(each.name for each in link.devices)
        self.port = EnginePort(self.relay)
        self.weights_bytes = 0
        self.worker_cpu_s = self._weights_s = 0.0
        self._name = str(link.address)
        self._device_ids = device_ids
        self._fail = fail
        self._reading = threading.Lock()
        # Sent since the last reply.
        self._unanswered_bytes = 0

    @property
    def near_end(self) -> Self:
        return self

    def offer(self, *_: object) -> None:
        """A server agrees to nothing beforehand."""

    def start_supplying(self) -> None:
        """A server fetches nothing: the engine writes every weight to it."""

    def transfer(self) -> Transfer:
        return Transfer(self._name, self.weights_bytes, self._weights_s)

    def close(self) -> None:
        self.port.close()
        self.loss = self.loss or PacktrainError(
            f"The link to {self._name} was closed", "load the model again"
        )
        self._link.interrupt()
        self._link.close()

    def read(self, size: int, /) -> bytes:
        with self._reading:
            return super().read(size)

    def look_for_loss(self) -> PacktrainError | None:
        """Why the server has gone, if it has. While no reply is due, nobody else reads the link."""
        if self.loss or not self._reading.acquire(blocking=False):
            return self.loss
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self._link.socket, selectors.EVENT_READ)
                if selector.select(0) and not self._link.socket.recv(1, socket.MSG_PEEK):
                    raise ConnectionResetError("the connection closed")
        except BlockingIOError:
            pass  # a backlog has taken what there was
        except OSError as error:
            self._lose(error)
        finally:
            self._reading.release()
        return self.loss

    def transmit(self, data: bytes) -> None:
        self._unanswered_bytes += len(data)
        if sys.platform == "linux":
            limit_ms = int(SILENCE_LIMIT_S * 1000) if self._unanswered_bytes <= SURELY_BUFFERED else 0
            self._link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limit_ms)
        super().transmit(data)

    def note_reply(self, size: int) -> None:
        if not (self._queueing and self._queueing.backlog.is_owed):
            self._unanswered_bytes = 0
        super().note_reply(size)

    def _report(self, error: OSError) -> None:
        if self.loss:
            return
        if isinstance(error, TimeoutError):
            loss = silent_server(self._name, self._device_ids)
        else:
            broke = f"The link to the server at {self._name} broke"
            loss = FaultError(broke, "check that it is still running", self._device_ids)
        log.info("The link to the server at %s was lost: %r", self._name, error)
        self._fail(loss)
        self.loss = loss


class OwnStockNode(StockNode):
    """A stock server that a runner or a probe has to itself. `fail` must end the process.

    A runner gives no `deadline_s`: its watchdog knows how long each computation may take.
    """

    def __init__(
        self, address: Address, device_ids: tuple[str, ...], fail: OnLoss, deadline_s: float | None = None
    ) -> None:
        try:
            link = StockLink(address, GREETING_DEADLINE_S)
            if missing := set(device_ids) - {each.id for each in link.devices}:
                raise FaultError(f"{min(missing)} has gone", "check how the server there was started")
        except PacktrainError as error:
            error.lost = device_ids
            fail(error)
            raise
        super().__init__(link, device_ids, fail, deadline_s)
        self._handlers[RpcCommand.SET_TENSOR] = self._set_tensor
        start_thread(self._notice_its_end)

    def _set_tensor(self, size: int) -> None:
        started = time.perf_counter()
        self._onward.write(rpc.REQUEST.pack(RpcCommand.SET_TENSOR, size))
        self._relay.pass_body(size)
        # Only weights are written during a load, and only then does anyone look at these.
        self.weights_bytes += size - rpc.WRITE_START.size
        self._weights_s += time.perf_counter() - started

    def _send(self, data: bytes) -> None:
        # A frozen server stops reading, so a send can wait on it too.
        self.is_waiting = True
        super()._send(data)
        self.is_waiting = False

    def _notice_its_end(self) -> None:
        while not self.look_for_loss():
            time.sleep(HEARTBEAT_S)
