"""A paired computer that a model in the caller's own process uses: its lease, tunnel and store."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from packtrain.engine import native
from packtrain.errors import PacktrainError
from packtrain.models.library import Library
from packtrain.network.identity import Identity
from packtrain.network.lookup import lease_every_device
from packtrain.network.loopback import EnginePort
from packtrain.planning.names import same_name
from packtrain.processes.loop_thread import run_apart
from packtrain.protocol.content import Manifest
from packtrain.protocol.gate import Contact
from packtrain.storage.database import Database
from packtrain.storage.home import Home
from packtrain.storage.peers import Peers

log = logging.getLogger(__name__)


def lender_named(name: str) -> Contact | None:
    with contextlib.closing(Database(Home.open().database)) as database:
        peers = Peers(database).all()
    return next(
        (each.contact for each in peers if (each.lends or each.offers) and same_name(name, each.name)), None
    )


def manifest_of(parts: Sequence[Path]) -> Manifest:
    """The files are read only the first time."""

    async def hashed() -> Manifest:
        home = Home.open()
        with contextlib.closing(Database(home.database)) as database:
            return await Library(home, database).manifest(tuple(map(str, parts)), lambda progress: None)

    return run_apart(hashed())


class PairedComputer:
    def __init__(self, contact: Contact, secret: bytes) -> None:
        self._is_supplying = False
        self._tunnel, _, self.devices = lease_every_device(
            Identity.open(Home.open().identity), contact, native.engine_version().decode(), self._log
        )
        self.port = EnginePort(secret, self._tunnel.relay)
        self.offer = self._tunnel.offer

    @property
    def loss(self) -> PacktrainError | None:
        return self._tunnel.loss

    def start_supplying(self) -> None:
        self._tunnel.start_supplying()
        self._is_supplying = True

    def close(self) -> None:
        self._is_supplying = False
        self.port.close()
        self._tunnel.close()

    def _log(self, error: PacktrainError) -> None:
        """In the middle of a call, the engine is about to abort without saying why."""
        if self._is_supplying:
            log.error("%s", error)
