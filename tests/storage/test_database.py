import contextlib
import sqlite3

import pytest

from packtrain.errors import PacktrainError
from packtrain.protocol.gate import Address, Contact
from packtrain.storage.database import MIGRATIONS, Database
from packtrain.storage.home import Home
from packtrain.storage.peers import Peers
from packtrain.storage.settings import change_settings, read_settings


@pytest.fixture
def home(tmp_path):
    """With no database yet."""
    return Home(tmp_path)


def opened(home, *later_migrations):
    return contextlib.closing(Database(home.database, (*MIGRATIONS, *later_migrations)))


def test_a_migration_keeps_what_was_stored(home):
    with opened(home) as database:
        change_settings(database, name="书房")
    with opened(home, ["CREATE TABLE later (x)"]) as database:
        assert read_settings(database).name == "书房"
        assert database.query("PRAGMA user_version") == [(len(MIGRATIONS) + 1,)]


def test_a_failed_migration_changes_nothing(home):
    with pytest.raises(PacktrainError):
        opened(home, ["CREATE TABLE later (x)", "nonsense"])
    with contextlib.closing(sqlite3.connect(home.database)) as raw:
        assert raw.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
        assert not raw.execute("SELECT * FROM sqlite_master WHERE name = 'later'").fetchall()


def test_a_newer_or_damaged_database_is_left_alone(home):
    with opened(home, ["CREATE TABLE later (x)"]):
        pass
    for content, message in ((home.database.read_bytes(), "newer Packtrain"), (b"junk" * 500, "Cannot use")):
        home.database.write_bytes(content)
        with pytest.raises(PacktrainError, match=message):
            opened(home)
        assert home.database.read_bytes() == content


def test_two_connections_keep_each_others_settings(home):
    with opened(home) as window, opened(home) as command:
        change_settings(window, share_cpu=True)
        assert change_settings(command, name="desk").share_cpu


def test_peers_get_unique_names_and_keep_their_rights(home):
    with opened(home) as database:
        peers = Peers(database)
        peers.add(Contact("desk", b"one", (Address("10.0.0.1", 1),)), lends=True, borrows=False)
        assert peers.add(Contact("DESK", b"two", ()), lends=True, borrows=False).name == "DESK-2"
        peers.add(Contact("desk", b"one", ()), lends=False, borrows=True)
        again = peers.find(b"one")
        assert (again.name, again.lends, again.borrows, again.addresses) == (
            "desk",
            True,
            True,
            (("10.0.0.1", 1),),
        )


def test_a_computer_that_was_just_unpaired_introduces_nobody(home):
    with opened(home) as gate, opened(home) as command:
        laptop = Peers(gate).add(Contact("laptop", b"one", ()), lends=False, borrows=True)
        Peers(command).remove(laptop.certificate)
        with pytest.raises(PacktrainError, match="pairing has ended"):
            Peers(gate).add(Contact("attic", b"two", ()), lends=False, borrows=True, introducer=b"one")
        assert Peers(gate).all() == []
