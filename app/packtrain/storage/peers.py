"""The nodes that this one is paired with, directly or by introduction."""

import contextlib
import itertools

import msgspec

from packtrain.errors import PacktrainError
from packtrain.planning.values.names import clean_name, same_name
from packtrain.protocol.gate import Address, Contact
from packtrain.storage.database import Database
from packtrain.storage.disk import DiskFullError

_DIRECT = b""
_COLUMNS = "certificate, introducer, name, addresses, lends, borrows"


class Peer(Contact, frozen=True):
    """A stored pairing: the other node, and who may use whom."""

    # The owner has chosen to use its devices.
    lends: bool
    # It may use ours.
    borrows: bool
    # The names of those who vouched for it, unless it was itself paired to borrow.
    introduced_by: tuple[str, ...] = ()
    # The certificates of the borrowers who said that we may use it. That holds for their own loads only.
    lends_for: tuple[bytes, ...] = ()

    @property
    def offers(self) -> bool:
        """It has said itself that we may use it, and the owner has yet to choose it."""
        return not self.lends and self.certificate in self.lends_for

    @property
    def contact(self) -> Contact:
        return Contact(self.name, self.certificate, self.addresses)


class Peers:
    """The pairings in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Peer]:
        return self._select("1")

    def find(self, certificate: bytes) -> Peer | None:
        return next(iter(self._select("certificate = ?", certificate)), None)

    def add(self, contact: Contact, *, lends: bool, borrows: bool, introducer: bytes = _DIRECT) -> Peer:
        """Stores a pairing, or adds to what it allows. The name is made unique, as device ids hold it."""
        with self._database.transaction():
            # Another process may have unpaired it since it asked, and its introductions end with it.
            if introducer and not self.find(introducer):
                raise PacktrainError("The pairing has ended", "pair again, then introduce the computers")
            known = self.find(contact.certificate)
            # An introducer does not get to rename a node, or to redirect it.
            name = known.name if known and introducer else contact.name
            addresses = known.addresses if known and (introducer or not contact.addresses) else ()
            self._database.query(
                f"INSERT INTO peers ({_COLUMNS}) VALUES (?, ?, '', '[]', ?, ?) "
                "ON CONFLICT (certificate, introducer) "
                "DO UPDATE SET lends = lends OR excluded.lends, borrows = borrows OR excluded.borrows",
                *(contact.certificate, introducer, lends, borrows),
            )
            self._set_name(contact.certificate, name)
            self._set_addresses(contact.certificate, addresses or contact.addresses)
            peer = self.find(contact.certificate)
        assert peer
        return peer

    def rename(self, certificate: bytes, name: str) -> str:
        """Renames it, and returns the name that it got. On a full disk, that is the one that it had."""
        try:
            return self._set_name(certificate, name)
        except DiskFullError:
            return known.name if (known := self.find(certificate)) else clean_name(name)

    def remember_addresses(self, certificate: bytes, addresses: tuple[Address, ...]) -> None:
        """Stores where it was found. Those are only hints, so a full disk is no failure."""
        with contextlib.suppress(DiskFullError):
            self._set_addresses(certificate, addresses)

    def remove(self, certificate: bytes) -> None:
        """Ends a pairing, and its introductions. On a full disk, it takes room from the reserve."""
        statement = "DELETE FROM peers WHERE certificate = ? OR introducer = ?"
        self._database.reserve.spend_on(lambda: self._database.query(statement, certificate, certificate))

    def _set_name(self, certificate: bytes, name: str) -> str:
        with self._database.transaction():
            unique = self._unused_name(Contact(name, certificate, ()))
            self._database.query("UPDATE peers SET name = ? WHERE certificate = ?", unique, certificate)
        return unique

    def _set_addresses(self, certificate: bytes, addresses: tuple[Address, ...]) -> None:
        json = msgspec.json.encode(addresses).decode()
        self._database.query("UPDATE peers SET addresses = ? WHERE certificate = ?", json, certificate)

    def _select(self, condition: str, *values: bytes) -> list[Peer]:
        rows = self._database.query(
            f"SELECT {_COLUMNS}, (SELECT name FROM peers WHERE certificate = peer.introducer) "
            f"FROM peers AS peer WHERE {condition} ORDER BY name, certificate, introducer",
            *values,
        )
        peers = []
        for certificate, group in itertools.groupby(rows, key=lambda row: row[0]):
            _, introducers, names, addresses, lends, borrows, vouchers = zip(*group, strict=True)
            lends_for = [each for each, does in zip(introducers, lends, strict=True) if does]
            is_direct = introducers[0] == _DIRECT and (borrows[0] or not any(borrows))
            peers.append(
                Peer(
                    names[0],
                    certificate,
                    msgspec.json.decode(addresses[0], type=tuple[Address, ...]),
                    _DIRECT in lends_for,
                    any(borrows),
                    () if is_direct else tuple(filter(None, vouchers)),
                    tuple(each for each in lends_for if each != _DIRECT),
                )
            )
        return peers

    def _unused_name(self, contact: Contact) -> str:
        taken = [peer.name for peer in self.all() if peer.certificate != contact.certificate]
        name = clean_name(contact.name)
        candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(each for each in candidates if not any(same_name(each, other) for other in taken))
