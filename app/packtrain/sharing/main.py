"""The process behind a sharing node's only network port."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterator

from filelock import FileLock, Timeout

from packtrain.errors import PacktrainError
from packtrain.network.addresses import announced_hosts, current_hosts, hosts_changed, listening_hosts
from packtrain.network.discovery import announced
from packtrain.network.identity import fingerprint
from packtrain.network.pairing import EXCHANGE_DEADLINE_S, answer_pairing
from packtrain.network.ports import PortError
from packtrain.processes.channel import Channel
from packtrain.processes.parent import Parent
from packtrain.protocol.gate import Acknowledged, Contact, PairBegin, ShareOptions, Welcome
from packtrain.sharing.access.borrower_service import BorrowerService
from packtrain.sharing.access.identity_copies import watch_for_copies
from packtrain.sharing.access.listener import GateServices, Listener, listen
from packtrain.sharing.access.owner_service import OwnerService
from packtrain.sharing.access.pairing_window import PairingWindow
from packtrain.sharing.awake import stay_awake
from packtrain.sharing.context import GateContext
from packtrain.sharing.hosting.cache_upkeep import forget_the_unpaired, keep_cache_tidy
from packtrain.sharing.memory.pressure import relieve_pressure
from packtrain.storage.disk import DiskReserve
from packtrain.storage.home import Home
from packtrain.system.tasks import Background, first_of

log = logging.getLogger(__name__)

# The last gate may still be saying goodbye.
LOCK_DEADLINE_S = 2.0


def run_gate(parent: Parent) -> None:
    options = parent.receive(ShareOptions)

    async def run() -> None:
        loop = asyncio.get_running_loop()
        orphaned = asyncio.Event()
        parent.watch(on_gone=lambda: loop.call_soon_threadsafe(orphaned.set))
        await first_of(share(parent, options), orphaned.wait())

    # Not asyncio.run, which would wait for threads that are stuck on a dead link.
    asyncio.new_event_loop().run_until_complete(run())


async def share(parent: Parent, options: ShareOptions) -> None:
    home = Home.open()
    with _sharing_lock(home):
        hosts = announced_hosts()
        listeners = listen(listening_hosts(hosts), options.port)
        port = listeners[0].getsockname()[1]
        gate, background = await GateContext.open(home, options), Background()
        owner_service = OwnerService(gate, hosts, port)
        borrowers = BorrowerService(gate, background)
        services = GateServices(
            lambda: (peer.certificate for peer in gate.peers.all() if peer.borrows),
            functools.partial(_serve_pairing, gate, owner_service.pairing),
            owner_service.serve,
            borrowers.serve,
            borrowers.serve_bulk,
            owner_service.note_version,
        )
        listener = Listener(gate.identity, services, background)
        try:
            listener.open(listeners)
            for duty in (
                owner_service.keep_telling(),
                gate.measure(),
                gate.owner_loads.keep_looking(),
                relieve_pressure(gate),
                stay_awake(gate),
                keep_cache_tidy(gate),
                forget_the_unpaired(gate),
            ):
                background.start(duty)
            if options.is_announced:
                background.start(_be_findable(gate, owner_service, listener, port))
            DiskReserve(home.root).spend_on(lambda: home.sharing_port.write_text(str(port)))
            parent.send(Acknowledged())
            await owner_service.stopping.wait()
        finally:
            home.sharing_port.unlink(missing_ok=True)
            await background.close()


async def _be_findable(gate: GateContext, owner_service: OwnerService, listener: Listener, port: int) -> None:
    while True:
        hosts = await current_hosts()
        owner_service.hosts = tuple(hosts)
        owner_service.renamed.clear()
        owner_service.tell()
        try:
            listener.move_to(listening_hosts(hosts), port)
            async with announced(
                hosts, port, fingerprint(gate.identity.certificate), gate.name, gate.instance
            ):
                await first_of(
                    hosts_changed(hosts), owner_service.renamed.wait(), watch_for_copies(gate, hosts)
                )
        except (OSError, PortError) as error:
            log.warning("Cannot announce this computer on %s: %s", hosts, error)
            await hosts_changed(hosts)


@contextlib.contextmanager
def _sharing_lock(home: Home) -> Iterator[None]:
    try:
        with FileLock(home.sharing_lock, timeout=LOCK_DEADLINE_S):
            yield
    except Timeout:
        raise PacktrainError("Another Packtrain is already sharing this computer", "stop it first") from None


async def _serve_pairing(gate: GateContext, pairing: PairingWindow, channel: Channel) -> None:
    identity = gate.identity
    channel.send(Welcome(gate.name))
    async with asyncio.timeout(EXCHANGE_DEADLINE_S):
        begin = await channel.receive(PairBegin)
        if begin.certificate == identity.certificate:
            raise PacktrainError("That is this computer", "pair with another one")
        with pairing.attempt() as code:
            proof = await answer_pairing(channel, identity, begin, code)
    contact, peers = Contact(begin.name, begin.certificate, ()), gate.peers
    peer = peers.add(contact, lends=False, borrows=True)
    if begin.mutual:
        # Only the borrower's word, so it counts as an introduction of itself until the owner takes it up.
        peer = peers.add(contact, lends=True, borrows=False, introducer=contact.certificate)
    pairing.close(f"Paired with {peer.name}.", peer.name)
    channel.send(proof)
