"""The nodes that lend to this one, and the list of computers that a front end shows."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.network.identity import Identity, fingerprint
from packtrain.network.links import UnreachableError
from packtrain.network.plain import ServerAnnouncement
from packtrain.node.events import Computer, ComputersChanged, Emit, LoadProgress, Obstructed
from packtrain.node.lender import Lender
from packtrain.node.local_devices import LocalDevices
from packtrain.node.neighbours import DISCOVERY_S, Neighbours
from packtrain.node.server import Server
from packtrain.node.servers import Servers
from packtrain.planning.names import is_server, same_name
from packtrain.processes.tasks import Background, cancel
from packtrain.protocol.engine import check_engine_versions
from packtrain.sharing.ledger import paused_by_owner
from packtrain.storage.peers import Peer, Peers

POLL_S = 2.0
# A node that has not answered at its last address by then is also looked for by mDNS.
LAST_ADDRESS_S = 0.25


class Pool:
    """The computers that this one may use. One that only offers itself is used only where it is named."""

    def __init__(
        self,
        identity: Identity,
        peers: Peers,
        servers: Servers,
        local: LocalDevices,
        our_name: Callable[[], str],
        emit: Emit,
    ) -> None:
        self.neighbours = Neighbours(
            lambda: fingerprint(identity.certificate), self._note_routes, self._note_server
        )
        self.servers = servers
        self._identity = identity
        self._peers = peers
        self._local = local
        self._our_name = our_name
        self._emit = emit
        self._lenders: dict[bytes, Lender] = {}
        self._published: tuple[Computer, ...] | None = None
        self._news = asyncio.Event()
        self._background = Background()
        self._is_watching = False

    async def watch(self) -> None:
        """Keeps the list of computers up to date from now on."""
        await self.neighbours.listen()
        self._is_watching = True
        self._background.start(self._poll())
        self._background.start(self.neighbours.watch_for_obstacles(lambda why: self._emit(Obstructed(why))))
        # Just once: a plain server is never polled.
        self._background.start(self.refresh_servers())

    async def refresh(self, names: Collection[str] | None = None, also: Collection[str] = ()) -> list[Lender]:
        """Asks the named lenders, or all, for their devices as they are now. Returns those asked."""
        lenders = [
            lender
            for lender in self.lenders((*also, *(names or ())))
            if names is None or any(same_name(name, lender.contact.name) for name in names)
        ]
        await asyncio.gather(*map(self._find_and_check, lenders))
        return lenders

    async def refresh_servers(
        self, also: Collection[str] = (), only: Collection[str] | None = None
    ) -> list[Server]:
        asked = await self.servers.refresh(also, only)
        self.publish()
        return asked

    async def add_server(self, address: str) -> Server:
        try:
            return await self.servers.add(address)
        finally:
            self.publish()

    async def are_usable(self, others: Collection[Lender | Server]) -> bool:
        """Asks them."""
        names = [each.name for each in others]
        lenders, servers = await asyncio.gather(
            self.refresh(names), self.refresh_servers(list(filter(is_server, names)), names)
        )
        return not any(map(self.problem_with, lenders)) and not any(each.problem for each in servers)

    def lenders(self, also: Collection[str] = ()) -> list[Lender]:
        """Those that the user has chosen, and any named in `also` that offers itself.

        Follows the database, where other processes pair and unpair too.
        """
        self._follow_pairings(peers := self._peers.all())
        return [
            self._lenders[peer.certificate]
            for peer in peers
            if peer.lends or (peer.offers and any(same_name(name, peer.name) for name in also))
        ]

    def lenders_worth_asking(self) -> list[Lender]:
        """Looking for one that is away takes seconds, and a watched pool is doing that already."""
        return [
            each for each in self.lenders() if each.is_connected or not (self._is_watching and each.problem)
        ]

    def lender(self, name: str) -> Lender:
        for lender in self.lenders([name]):
            if same_name(name, lender.contact.name):
                return lender
        for each in self.computers():
            if each.lends_for and same_name(name, each.name):
                raise PacktrainError(
                    f"{each.name} lends to this computer only for {' and '.join(each.lends_for)}'s models",
                    "pair with it to use it for your own",
                )
        raise PacktrainError(f"No computer named '{name}' lends to this one", "pair with it first")

    def problem_with(self, lender: Lender) -> PacktrainError | None:
        """Why it cannot be used, once it has been asked."""
        name, inventory = lender.contact.name, lender.inventory
        if not inventory:
            return lender.problem
        if inventory.paused:
            return PacktrainError(paused_by_owner(name))
        if not inventory.devices:
            why = " ".join(inventory.problems) or "Run packtrain doctor there."
            return PacktrainError(f"{name} has no usable device. {why}")
        try:
            ours = self._local.inventory.engine_version if self._local.inventory else inventory.engine_version
            check_engine_versions({name: inventory.engine_version, "this computer": ours})
        except PacktrainError as mismatch:
            return mismatch
        return None

    def computers(self, servers: Collection[str] = ()) -> tuple[Computer, ...]:
        """`servers` are plain ones that were picked just this once."""
        peers, heard = self._peers.all(), self.neighbours.names()
        self._follow_pairings(peers)
        paired = [self._describe(peer, peers, heard) for peer in peers]
        known = {computer.fingerprint for computer in paired}
        strangers = [
            Computer(identity, name, self.neighbours.addresses(identity), can_pair=True)
            for identity, name in sorted(heard.items(), key=lambda each: (each[1].casefold(), each[0]))
            if identity not in known
        ]
        return (*paired, *strangers, *self.servers.computers(servers))

    def look_again(self) -> None:
        self._news.set()

    def publish(self) -> None:
        if (computers := self.computers()) != self._published:
            self._published = computers
            self._emit(ComputersChanged(computers))

    async def find(self, lender: Lender) -> None:
        """Makes sure of a working link: the one held, or one to a remembered or an announced address."""
        await lender.ping()
        identity = fingerprint(lender.contact.certificate)
        at_last_address = asyncio.create_task(self._reach(lender))
        try:
            await asyncio.wait([at_last_address], timeout=LAST_ADDRESS_S)
            if lender.is_connected or lender.has_forgotten_us:
                return
            at_last_address.add_done_callback(lambda _: self.neighbours.wake())
            async with asyncio.timeout(DISCOVERY_S + LAST_ADDRESS_S):
                await self.neighbours.listen_until(
                    lambda: lender.is_connected or self.neighbours.addresses(identity)
                )
                await (self._reach(lender) if self.neighbours.addresses(identity) else at_last_address)
        except TimeoutError:
            lender.lose(UnreachableError(lender.contact.name))
        finally:
            await cancel(at_last_address)

    async def close(self) -> None:
        await self._background.close()
        await self.neighbours.close()
        for lender in self._lenders.values():
            lender.close()

    def _follow_pairings(self, peers: Iterable[Peer]) -> None:
        paired = {peer.certificate: peer for peer in peers if peer.lends or peer.offers}
        for certificate in self._lenders.keys() - paired.keys():
            self._lenders.pop(certificate).close()
        for certificate, peer in paired.items():
            if certificate not in self._lenders:
                self._lenders[certificate] = Lender(
                    self._identity, peer.contact, lambda each: self._emit(LoadProgress(each))
                )
            self._lenders[certificate].rename(peer.name)

    def _note_server(self, source: str, announcement: ServerAnnouncement | None) -> None:
        self.servers.note(source, announcement)
        self.look_again()

    def _note_routes(self) -> None:
        """A command connects before it has heard anyone, so it can choose only among remembered routes."""
        for lender in self._lenders.values():
            known = lender.contact
            heard = self.neighbours.addresses(fingerprint(known.certificate))
            if len(heard) > 1 and not set(heard) <= set(known.addresses):
                addresses = tuple(dict.fromkeys((*known.addresses[:1], *heard)))
                lender.contact = replace(known, addresses=addresses)
                self._peers.remember_addresses(known.certificate, addresses)
        self.look_again()

    async def _poll(self) -> None:
        checks: dict[Lender, asyncio.Task[None]] = {}
        while True:
            self._news.clear()
            checks = {lender: check for lender, check in checks.items() if not check.done()}
            for lender in self.lenders():
                if lender not in checks:
                    checks[lender] = self._background.start(self._reach_and_check(lender))
            self.publish()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), POLL_S)

    async def _reach_and_check(self, lender: Lender) -> None:
        await lender.ping()
        await self._reach(lender)
        await self._check(lender, fresh=False)
        self.publish()

    async def _find_and_check(self, lender: Lender) -> None:
        was_connected = lender.is_connected
        await self.find(lender)
        if not was_connected:
            await lender.ping()
        await self._check(lender, fresh=True)
        self.publish()

    async def _reach(self, lender: Lender) -> None:
        before, own_name = lender.contact, lender.own_name
        await lender.reach(
            self.neighbours.addresses(fingerprint(before.certificate)), self.neighbours.own_hosts
        )
        if lender.contact.addresses != before.addresses:
            self._peers.remember_addresses(before.certificate, lender.contact.addresses)
        self._follow_name(lender, own_name)

    async def _check(self, lender: Lender, *, fresh: bool) -> None:
        own_name = lender.own_name
        await lender.check(self._our_name(), fresh=fresh)
        self._follow_name(lender, own_name)
        if not lender.inventory:  # renaming drops it, since its devices' ids hold the name
            await lender.check(self._our_name(), fresh=False)

    def _follow_name(self, lender: Lender, own_name_before: str) -> None:
        if lender.own_name not in (own_name_before, lender.name):
            lender.rename(self._peers.rename(lender.contact.certificate, lender.own_name))

    def _describe(self, peer: Peer, peers: list[Peer], heard: dict[str, str]) -> Computer:
        identity = fingerprint(peer.certificate)
        addresses = tuple(dict.fromkeys((*self.neighbours.addresses(identity), *peer.addresses)))
        lender = self._lenders.get(peer.certificate)
        problem = self.problem_with(lender) if lender else None
        served = () if peer.lends or peer.offers else peer.lends_for
        return Computer(
            identity,
            peer.name,
            addresses,
            lends=peer.lends,
            borrows=peer.borrows,
            can_pair=lender.has_forgotten_us if lender else identity in heard,
            devices=lender.inventory.devices if lender and lender.inventory and not problem else (),
            round_trip_s=lender.round_trip_s if lender else None,
            problem=str(problem or ""),
            warning=lender.warning if lender else "",
            paused=bool(lender and lender.inventory and lender.inventory.paused),
            introduced_by=peer.introduced_by,
            offers=peer.offers,
            lends_for=tuple(each.name for each in peers if each.certificate in served),
        )
