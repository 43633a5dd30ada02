"""A runner's tunnels to all its lenders."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from packtrain.engine import native
from packtrain.engine.devices import server_handles
from packtrain.engine.socket_guard import guard_sockets
from packtrain.errors import PacktrainError
from packtrain.network.identity import Identity
from packtrain.network.loopback import EnginePort, new_secret
from packtrain.network.near_end import NearEnd
from packtrain.network.plain_tunnel import PlainTunnel
from packtrain.network.tunnel import Tunnel
from packtrain.planning.model import Tensor
from packtrain.planning.plan import Memory
from packtrain.planning.route import route
from packtrain.protocol.content import Manifest, Transfer
from packtrain.protocol.gate import Address, Contact, OpenLease
from packtrain.protocol.runner import Load
from packtrain.storage.chunks import ChunkFiles
from packtrain.storage.home import Home


class Borrowing:
    def __init__(self, load: Load, fail: Callable[[PacktrainError], object]) -> None:
        """Begins to open the leases. `fail` must end the process."""
        self._load = load
        self._fail = fail
        self._secret = new_secret()
        guard_sockets(self._secret)
        self._pool = ThreadPoolExecutor(max(1, len(load.lenders) + len(load.servers)))
        self._opening = {each.name: self._pool.submit(self._open, each) for each in load.lenders}
        self._greeting = {str(each): self._pool.submit(self._greet, each) for each in load.servers}
        self._tunnels: dict[str, Tunnel] = {}
        self._servers: dict[str, PlainTunnel] = {}

    def handles(self) -> dict[str, int]:
        """By device id. Waits for the leases."""
        self._tunnels = {node: opening.result() for node, opening in self._opening.items()}
        handles: dict[str, int] = {}
        for node, tunnel in self._tunnels.items():
            port = EnginePort(self._secret, tunnel.relay)
            handles |= zip(self._device_ids(node), server_handles(port.endpoint), strict=True)
        self._servers = {node: greeting.result() for node, greeting in self._greeting.items()}
        for node, server in self._servers.items():
            # Unlike a lease, it also has the devices that the plan leaves out.
            found = server_handles(EnginePort(self._secret, server.relay).endpoint)
            handles |= {each.id: found[int(each.name)] for each in self._load.plan.layout.devices_on(node)}
        return handles

    def supply(
        self, manifest: Manifest, memory: dict[str, Memory], on_heartbeat: Callable[[], object]
    ) -> None:
        """Every lender agrees to the confirmed size before any is sent a weight."""
        load, files = self._load, ChunkFiles(self._load.paths, manifest.chunks)
        tensors: dict[str, list[Tensor]] = defaultdict(list)
        for step in route(load.header.profile, load.plan.layout):
            tensors[step.device.node] += step.tensors

        def offer(node: str) -> None:
            there = {each.name: memory[each.id] for each in load.plan.layout.devices_on(node)}
            self._tunnels[node].offer(load.header.name, manifest, files, tensors[node], there)

        list(self._pool.map(offer, self._tunnels))
        for tunnel in self._tunnels.values():
            tunnel.on_heartbeat = on_heartbeat
            tunnel.start_supplying()

    def weights_bytes(self) -> int:
        return sum(each.weights_bytes for each in self._links())

    def transfers(self) -> tuple[Transfer, ...]:
        return tuple(each.transfer() for each in self._links())

    def traffic(self) -> tuple[int, int]:
        ends = self._ends().values()
        return sum(each.bytes for each in ends), sum(each.round_trips for each in ends)

    def awaited(self) -> str:
        """The name of the node that owes a reply, if one does."""
        return next((node for node, end in self._ends().items() if end.is_waiting), "")

    def worker_cpu_s(self, node: str) -> float:
        """The processor time that a lender's worker has had, as of its last heartbeat."""
        return self._tunnels[node].worker_cpu_s if node in self._tunnels else 0.0

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """A lender takes its memory back if this lasts longer than its owner allows."""
        for tunnel in self._tunnels.values():
            tunnel.idle_since = time.monotonic()
        yield
        for tunnel in self._tunnels.values():
            tunnel.idle_since = None

    def park(self, parked: bool) -> None:
        for tunnel in self._tunnels.values():
            tunnel.is_parked = parked

    def _links(self) -> list[Tunnel | PlainTunnel]:
        return [*self._tunnels.values(), *self._servers.values()]

    def _ends(self) -> dict[str, NearEnd]:
        return {**{node: tunnel.near_end for node, tunnel in self._tunnels.items()}, **self._servers}

    def _greet(self, address: Address) -> PlainTunnel:
        return PlainTunnel(address, self._device_ids(str(address)), self._fail)

    def _device_ids(self, node: str) -> tuple[str, ...]:
        return tuple(each.id for each in self._load.plan.layout.devices_on(node))

    def _open(self, lender: Contact) -> Tunnel:
        lease = OpenLease(native.engine_version().decode(), self._load.plan.bytes_on(lender.name))
        identity = Identity.open(Home.open().identity)
        return Tunnel(identity, lender, lease, self._device_ids(lender.name), self._fail)
