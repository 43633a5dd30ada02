"""The one connection that all the models in a Python program share to a stock server."""

import contextlib
import logging
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from packtrain.engine.remote.stock import StockNode
from packtrain.network.stock.link import StockLink
from packtrain.protocol.gate import Address
from packtrain.system.forks import after_fork

log = logging.getLogger(__name__)

_held: list["SharedStockNode"] = []
# A model that is collected as garbage may let go at any moment.
_turn = threading.RLock()
after_fork(_held.clear)


class ServerUser(Protocol):
    """What uses a server, and is closed before the server is stopped."""

    def close(self) -> None: ...


class SharedStockNode(StockNode):
    """A stock server for several models. Each that has joined closes it, and the last ends the connection."""

    def __init__(self, link: StockLink) -> None:
        # In the middle of a call, the engine is about to abort without saying why.
        super().__init__(link, tuple(each.id for each in link.devices), lambda loss: log.error("%s", loss))
        self.devices = link.devices
        self.peer = Address(*link.socket.getpeername())
        self.models: weakref.WeakSet[ServerUser] = weakref.WeakSet()
        self._users = 0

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


def close_models_using(is_meant: Callable[[Address], bool]) -> None:
    """Closes this process's models on the servers at such addresses."""
    with _turn:
        models = [model for server in _held if is_meant(server.peer) for model in server.models]
    for model in models:
        model.close()
