"""The one connection that all the models in a Python program share to a plain rpc-server."""

import contextlib
import logging
import socket
import struct
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Protocol

import zstandard

from packtrain.errors import PacktrainError
from packtrain.network.loopback import EnginePort
from packtrain.network.plain import PlainLink
from packtrain.network.plain_end import PlainEnd
from packtrain.processes.channel import read_exactly
from packtrain.processes.forks import after_fork
from packtrain.protocol import rpc
from packtrain.protocol.gate import Address
from packtrain.protocol.rpc import Command

log = logging.getLogger(__name__)

# The engine forgets a device's graphs once it has sent this many.
MAX_GRAPHS = 1024
_GRAPH_ID = struct.Struct("<IQ")  # device, number


class Model(Protocol):
    def close(self) -> None: ...


class _SharedEnd(PlainEnd):
    """When one model frees a buffer, the server drops every model's graphs, and the engine is not told."""

    def __init__(self, link: PlainLink) -> None:
        # In the middle of a call, the engine is about to abort without saying why.
        super().__init__(link, tuple(each.id for each in link.devices), lambda loss: log.error("%s", loss))
        self._handlers |= {
            Command.GRAPH_COMPUTE: self._compute,
            Command.GRAPH_RECOMPUTE: self._compute_again,
            Command.FREE_BUFFER: self._free,
        }
        self._frees = 0
        # By device and number: the frees that came before it, and the graph.
        self._graphs: dict[int, dict[int, tuple[int, bytes]]] = defaultdict(dict)

    def close(self) -> None:
        self.loss = self.loss or PacktrainError(
            f"The link to {self._name} was closed", "load the model again"
        )
        self._link.interrupt()
        self._link.close()

    def _compute(self, size: int) -> None:
        body = read_exactly(self._relay.requests, size)
        self._send_now(Command.GRAPH_COMPUTE, body)
        device, number = _GRAPH_ID.unpack_from(body)
        if number:
            if len(graphs := self._graphs[device]) >= MAX_GRAPHS:
                graphs.clear()
            graphs[number] = self._frees, zstandard.compress(body[_GRAPH_ID.size :], -1)

    def _compute_again(self, size: int) -> None:
        body = read_exactly(self._relay.requests, size)
        device, number = _GRAPH_ID.unpack(body)
        frees, graph = self._graphs[device].get(number, (self._frees, b""))
        if frees == self._frees:
            self._send_now(Command.GRAPH_RECOMPUTE, body)
        else:
            # With no number it is not kept, so the server's count of graphs stays the same as the engine's.
            self._send_now(Command.GRAPH_COMPUTE, _GRAPH_ID.pack(device, 0) + zstandard.decompress(graph))

    def _free(self, size: int) -> None:
        self._frees += 1
        self._send_now(Command.FREE_BUFFER, read_exactly(self._relay.requests, size))

    def _send_now(self, command: Command, body: bytes) -> None:
        self._onward.write(rpc.request(command, body))
        self._onward.flush()


class HeldServer:
    def __init__(self, address: Address, secret: bytes) -> None:
        link = PlainLink(address)
        self.devices = link.devices
        self.peer = Address(*link.socket.getpeername())
        self.models: weakref.WeakSet[Model] = weakref.WeakSet()
        self.users = 0
        self._end = _SharedEnd(link)
        self.port = EnginePort(secret, self._end.relay)

    @property
    def loss(self) -> PacktrainError | None:
        self._end.look_for_loss()
        return self._end.loss

    def close(self) -> None:
        self.port.close()
        self._end.close()


_held: list[HeldServer] = []
# A model that is collected as garbage may let go at any moment.
_turn = threading.RLock()
after_fork(_held.clear)


@contextlib.contextmanager
def held_server(address: Address, secret: bytes) -> Iterator[HeldServer]:
    """A server serves one connection at a time, so a second model joins the first one's."""
    peer = address
    with contextlib.suppress(OSError):  # which the greeting explains
        peer = Address(socket.gethostbyname(address.host), address.port)
    with _turn:
        server = next((each for each in _held if each.peer == peer and not each.loss), None)
        if not server:
            _held.append(server := HeldServer(address, secret))
        server.users += 1
    try:
        yield server
    finally:
        with _turn:
            server.users -= 1
            if not server.users:
                _held.remove(server)
                server.close()


def close_models_using(is_meant: Callable[[Address], bool]) -> None:
    with _turn:
        models = [model for server in _held if is_meant(server.peer) for model in server.models]
    for model in models:
        model.close()
