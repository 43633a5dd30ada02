"""The one connection that all the models in a Python program share to a stock server."""

import contextlib
import logging
import socket
import struct
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

import zstandard

from packtrain.engine.remote.stock import StockNode
from packtrain.network.stock.link import StockLink
from packtrain.processes.channel import read_exactly
from packtrain.protocol import rpc
from packtrain.protocol.gate import Address
from packtrain.protocol.rpc import RpcCommand
from packtrain.system.forks import after_fork

log = logging.getLogger(__name__)

# The engine forgets a device's graphs once it has sent this many.
MAX_GRAPHS = 1024
_GRAPH_ID = struct.Struct("<IQ")  # device, number

_held: list["SharedStockNode"] = []
# A model that is collected as garbage may let go at any moment.
_turn = threading.RLock()
after_fork(_held.clear)


class ServerUser(Protocol):
    """What uses a server, and is closed before the server is stopped."""

    def close(self) -> None: ...


class SharedStockNode(StockNode):
    """A stock server for several models. Each that has joined closes it, and the last ends the connection.

    When one model frees a buffer, the server drops every model's graphs and does not tell the engine.
    So they are kept here, to be sent again.
    """

    def __init__(self, link: StockLink) -> None:
        # In the middle of a call, the engine is about to abort without saying why.
        super().__init__(link, tuple(each.id for each in link.devices), lambda loss: log.error("%s", loss))
        self._handlers |= {
            RpcCommand.GRAPH_COMPUTE: self._compute,
            RpcCommand.GRAPH_RECOMPUTE: self._compute_again,
            RpcCommand.FREE_BUFFER: self._free,
        }
        self.devices = link.devices
        self.peer = Address(*link.socket.getpeername())
        self.models: weakref.WeakSet[ServerUser] = weakref.WeakSet()
        self._users = self._frees = 0
        # By device and number: the frees that came before it, and the graph.
        self._graphs: dict[int, dict[int, tuple[int, bytes]]] = defaultdict(dict)

    @classmethod
    def join(cls, address: Address, model: ServerUser) -> "SharedStockNode":
        """Connects, or shares this process's connection, since a server serves only one at a time."""
        peer = address
        with contextlib.suppress(OSError):  # which the greeting explains
            peer = Address(socket.gethostbyname(address.host), address.port)
        with _turn:
            node = next((each for each in _held if each.peer == peer and not each.look_for_loss()), None)
            if not node:
                _held.append(node := cls(StockLink(address)))
            node._users += 1
            node.models.add(model)
        return node

    def close(self) -> None:
        with _turn:
            self._users -= 1
            if not self._users:
                _held.remove(self)
                super().close()

    def _compute(self, size: int) -> None:
        body = read_exactly(self._relay.requests, size)
        self._send_now(RpcCommand.GRAPH_COMPUTE, body)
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
            self._send_now(RpcCommand.GRAPH_RECOMPUTE, body)
        else:
            # With no number it is not kept, so the server's count of graphs stays the same as the engine's.
            self._send_now(RpcCommand.GRAPH_COMPUTE, _GRAPH_ID.pack(device, 0) + zstandard.decompress(graph))

    def _free(self, size: int) -> None:
        self._frees += 1
        self._send_now(RpcCommand.FREE_BUFFER, read_exactly(self._relay.requests, size))

    def _send_now(self, command: RpcCommand, body: bytes) -> None:
        self._onward.write(rpc.request(command, body))
        self._onward.flush()


def close_models_using(is_meant: Callable[[Address], bool]) -> None:
    """Closes this process's models on the servers at such addresses."""
    with _turn:
        models = [model for server in _held if is_meant(server.peer) for model in server.models]
    for model in models:
        model.close()
