"""Making and ending pairings from the borrowing side."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable

from packtrain.errors import PacktrainError
from packtrain.network.addresses import blame_for_no_network, parse_address
from packtrain.network.firewall import find_obstacle
from packtrain.network.identity import Identity, fingerprint
from packtrain.network.links import UnreachableError, connect_as_stranger
from packtrain.network.pairing import EXCHANGE_DEADLINE_S, ask_to_pair, parse_code
from packtrain.node.computers.pool import Pool
from packtrain.node.events import Computer
from packtrain.planning.values.names import clean_name, same_name
from packtrain.protocol.gate import Acknowledged, Announcement, Contact, Introduce, Unpair
from packtrain.storage.database import Database
from packtrain.storage.peers import Peer, Peers
from packtrain.storage.settings import read_settings

FAREWELL_DEADLINE_S = 1.5

_SURELY_AN_ADDRESS = re.compile(r".*:.*|[\d.\s]+\.[\d\s]+")


class Pairings:
    """Pairs, introduces and unpairs computers for the user.

    `on_unpaired` gets the certificates of those that need hear no more.
    """

    def __init__(
        self,
        identity: Identity,
        database: Database,
        pool: Pool,
        on_unpaired: Callable[[list[bytes]], Awaitable[None]],
    ) -> None:
        self._on_unpaired = on_unpaired
        self._identity = identity
        self._database = database
        self._peers = Peers(database)
        self._pool = pool

    async def locate(self, name_or_address: str) -> Computer:
        def named() -> list[Computer]:
            return [each for each in self._pool.computers() if same_name(each.name, name_or_address)]

        if _SURELY_AN_ADDRESS.fullmatch(name_or_address):
            return await self.add_address(name_or_address)
        # Not just until one answers: another of that name may be about to.
        await self._pool.neighbours.listen_until(lambda: False)
        found = [each for each in named() if each.can_pair] or [each for each in named() if each.addresses]
        if len(found) > 1:
            addresses = " or ".join(str(each.addresses[0]) for each in found)
            raise PacktrainError(
                f"Several computers are named {found[0].name}", f"give its address: {addresses}"
            )
        if found:
            return found[0]
        try:
            return await self.add_address(name_or_address)
        except PacktrainError as error:
            if blame := blame_for_no_network(name_or_address):
                raise PacktrainError(blame) from error
            obstacle = await find_obstacle(self._pool.neighbours.own_hosts)
            raise PacktrainError(
                f"No sharing computer named '{name_or_address}' was found",
                "check that it is sharing, or give its address",
                detail=obstacle,
            ) from error

    async def add_address(self, text: str) -> Computer:
        """Looks for a sharing computer at an address, for networks that block mDNS."""
        address = parse_address(text)
        link = await connect_as_stranger(self._identity, str(address), [address])
        link.channel.close()
        if link.certificate == self._identity.certificate:
            raise PacktrainError(f"{address} is this computer", "give the address of another one")
        heard = Announcement(fingerprint(link.certificate), clean_name(link.name), (address,))
        self._pool.neighbours.note(str(address), heard)
        self._pool.publish()
        return Computer(heard.fingerprint, heard.name, heard.addresses, can_pair=True)

    async def pair(self, computer: Computer, code: str, *, mutual: bool = False) -> str:
        """Pairs, and returns the computer's name here. With `mutual`, this one offers itself in return."""
        code = parse_code(code)
        link = await connect_as_stranger(self._identity, computer.name, computer.addresses)
        try:
            async with asyncio.timeout(EXCHANGE_DEADLINE_S):
                await ask_to_pair(link, self._identity, read_settings(self._database).name, code, mutual)
        except OSError as error:
            raise UnreachableError(computer.name) from error
        finally:
            link.channel.close()
        addresses = tuple(dict.fromkeys((link.address, *computer.addresses)))
        peer = self._peers.add(Contact(link.name, link.certificate, addresses), lends=True, borrows=mutual)
        self._pool.look_again()
        return peer.name

    async def introduce(self, borrower: str, lender: str) -> tuple[str, str]:
        """Lets one lender use another for our loads, while we are paired with both. Returns their names."""
        pair = self._pool.lender(borrower), self._pool.lender(lender)
        if pair[0] is pair[1]:
            raise PacktrainError(
                "That is one computer twice", "name the one that borrows, then the one that shares"
            )
        await asyncio.gather(*(each.find() for each in pair))
        for each in pair:
            if not each.is_connected:
                raise each.problem or UnreachableError(each.name)
        await pair[1].ask(Introduce(pair[0].contact, as_borrower=True), Acknowledged)
        await pair[0].ask(Introduce(pair[1].contact, as_borrower=False), Acknowledged)
        return pair[0].name, pair[1].name

    async def use(self, name: str) -> str:
        """Lets every plan use a computer that offered itself when it paired. Returns its name."""
        peer = self._peer(name)
        if not (peer.lends or peer.offers):
            raise PacktrainError(
                f"{peer.name} has not offered its devices", "ask for a code there and pair with it"
            )
        self._peers.add(peer.contact, lends=True, borrows=False)
        self._pool.look_again()
        return peer.name

    async def unpair(self, name: str) -> str:
        """Ends the pairing both ways. The other computer is told if it can be reached."""
        peer, informed = self._peer(name), []
        if peer.lends or peer.lends_for:
            lender = self._pool.link_to(peer.contact)
            with contextlib.closing(lender), contextlib.suppress(TimeoutError, PacktrainError):
                async with asyncio.timeout(FAREWELL_DEADLINE_S):
                    await lender.find()
                    await lender.ask(Unpair(), Acknowledged)
                    informed.append(peer.certificate)
        try:
            self._peers.remove(peer.certificate)
        except PacktrainError as error:
            access = ", and can use this computer until you stop sharing" if peer.borrows else ""
            raise PacktrainError(error.problem.after(f"{peer.name} is still paired{access}.")) from error
        self._pool.publish()
        await self._on_unpaired(informed)
        return peer.name

    async def renew_identity(self) -> None:
        """Forgets every pairing and tells nobody, as they go on with the original of a copied home folder."""
        self._identity.renew()
        certificates = [peer.certificate for peer in self._peers.all()]
        for certificate in certificates:
            self._peers.remove(certificate)
        self._pool.publish()
        await self._on_unpaired(certificates)

    def _peer(self, name: str) -> Peer:
        peers = self._peers.all()
        peer = next((each for each in peers if same_name(each.name, name)), None)
        if not peer:
            remedy = (
                f"choose from {', '.join(each.name for each in peers)}" if peers else "there is nothing to do"
            )
            raise PacktrainError(f"No computer named '{name}' is paired with this one", remedy)
        return peer
