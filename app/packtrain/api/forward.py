"""A loopback port on which stock llama.cpp's programs take a paired computer for a stock rpc-server."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from packtrain.errors import PacktrainError, ProtocolError
from packtrain.network.identity import Identity
from packtrain.network.paired_link import look_up
from packtrain.network.stock.link import ANSWER_DEADLINE_S
from packtrain.network.tunnel.tunnel import Tunnel
from packtrain.protocol.gate import Contact, OpenLease
from packtrain.protocol.rpc import RpcCommand
from packtrain.storage.home import Home
from packtrain.system.tasks import start_thread

# A program connects dozens of times before it allocates anything, and each lease starts a worker.
SPARE_S = 3.0
# Its next connection may get here before the end of its last one does.
HANDOVER_S = 0.25
MAX_CONNECTIONS = 8


class Forward:
    """Relays stock programs to a paired computer, each by a lease of its own, until the process ends."""

    def __init__(
        self, home: Home, lender: Contact, engine_version: str, on_problem: Callable[[str], object]
    ) -> None:
        self._home = home
        self._lender = lender
        self._engine_version = engine_version
        self._on_problem = on_problem
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._changed = threading.Condition()
        self._in_use: set[Tunnel] = set()
        # With the time at which each is given back.
        self._spare: dict[Tunnel, float] = {}

    def start(self, listener: socket.socket) -> None:
        start_thread(self._accept, listener)
        start_thread(self._give_back_spares)

    def _accept(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                program, _ = listener.accept()
                if self._places.acquire(timeout=HANDOVER_S):
                    start_thread(self._serve, program)
                else:
                    self._on_problem(f"{MAX_CONNECTIONS} programs are connected already; close one of them.")
                    program.close()

    def _serve(self, program: socket.socket) -> None:
        with program:
            try:
                program.settimeout(ANSWER_DEADLINE_S)
                if program.recv(1, socket.MSG_PEEK) == bytes([RpcCommand.HELLO]):
                    program.settimeout(None)
                    self._relay(program, self._take_lease())
            except ProtocolError as error:
                self._on_problem(
                    f"A program was turned away because {error}; "
                    f"use one that matches {self._engine_version}, without --split-mode tensor."
                )
            except (OSError, PacktrainError):
                return  # it went away, or the lease has said why it could not be had
            finally:
                self._places.release()

    def _relay(self, program: socket.socket, tunnel: Tunnel) -> None:
        is_as_new = False
        try:
            tunnel.near_end.relay(program)
            # A worker keeps what a killed program allocated, and the graphs of any.
            is_as_new = not tunnel.near_end.has_allocated
        finally:
            with self._changed:
                self._in_use.remove(tunnel)
                self._spare[tunnel] = time.monotonic() + SPARE_S if is_as_new else 0
                self._changed.notify_all()

    def _take_lease(self) -> Tunnel:
        def usable_spare() -> Tunnel | None:
            return next((each for each, until in self._spare.items() if until and not each.loss), None)

        with self._changed:
            self._changed.wait_for(
                lambda: usable_spare() or all(each.near_end.has_allocated for each in self._in_use),
                HANDOVER_S,
            )
            if tunnel := usable_spare():
                del self._spare[tunnel]
                self._in_use.add(tunnel)
                return tunnel
        try:
            self._lender, devices = look_up(self._home, self._lender)
        except PacktrainError as error:
            self._report(error)
            raise
        # With no plan, the lease starts with no memory, and grows.
        lease = OpenLease(self._engine_version, {each.name: 0 for each in devices})
        tunnel = Tunnel(Identity.open(self._home.identity), self._lender, lease, self._report)
        with self._changed:
            self._in_use.add(tunnel)
        return tunnel

    def _report(self, error: PacktrainError) -> None:
        self._on_problem(str(error))

    def _give_back_spares(self) -> None:
        with self._changed:
            while True:
                for tunnel in [each for each, until in self._spare.items() if until <= time.monotonic()]:
                    del self._spare[tunnel]
                    tunnel.close()
                self._changed.wait(min(self._spare.values()) - time.monotonic() if self._spare else None)
