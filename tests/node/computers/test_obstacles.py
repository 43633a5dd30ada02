"""What keeps a computer from finding others. macOS and Windows are simulated; mDNS is real."""

import errno
import socket
import sys
from types import SimpleNamespace

import pytest

from packtrain.errors import PacktrainError
from packtrain.network import discovery, firewall, neighbours, privacy
from packtrain.network.addresses import LOOPBACK
from packtrain.network.links import UnreachableError
from packtrain.node.events import Obstructed
from tests.support.nodes import events_of
from tests.support.waiting import eventually

ON_A_PUBLIC_NETWORK = """
import asyncio
from packtrain import launch
from packtrain.network import firewall

firewall.public_hosts = lambda hosts: asyncio.sleep(0, hosts)
launch.main()
"""


@pytest.fixture
def mac(monkeypatch):
    """While `mac.error` is set, this process's datagrams fail with it."""
    mac, send = SimpleNamespace(error=errno.EHOSTUNREACH), socket.socket.sendto

    def send_if_allowed(*arguments):
        if mac.error:
            raise OSError(mac.error, "simulated")
        return send(*arguments)

    monkeypatch.setattr(privacy, "ASKS_PERMISSION", True)
    monkeypatch.setattr(socket.socket, "sendto", send_if_allowed)
    return mac


@pytest.fixture
def public_network(monkeypatch):
    async def all_of(hosts):
        return list(hosts)

    monkeypatch.setattr(firewall, "public_hosts", all_of)


def test_a_denial_is_not_blamed_on_the_other_computer(mac):
    assert "Local Network" in str(UnreachableError("desk"))
    for mac.error in (None, errno.ENETDOWN):
        assert "check that it is on" in str(UnreachableError("desk"))


async def test_a_watching_node_tells_of_a_denial_and_of_its_end(mac, node, monkeypatch):
    monkeypatch.setattr(neighbours, "FIRST_OBSTACLE_LOOK_S", 0.02)
    # Other tests share on loopback, and may be heard.
    monkeypatch.setattr(node.pool.neighbours, "names", dict)
    await node.pool.watch()
    await eventually(lambda: events_of(node, Obstructed))
    mac.error = None
    await eventually(lambda: events_of(node, Obstructed) == [Obstructed(str(privacy.DENIED)), Obstructed("")])


async def test_questions_go_on_after_zeroconfs_own_have_ended(monkeypatch):
    """A real computer that was announced before, and a browser whose own questions are all lost."""
    from zeroconf import Zeroconf

    fingerprint, heard, browsers = "ab" * 32, [], []
    browser, send = discovery.AsyncServiceBrowser, Zeroconf.async_send

    def note_browser(*arguments, **options):
        browsers.append(browser(*arguments, **options))
        return browsers[-1]

    def send_once_allowed(*arguments, **options):
        if len(browsers) > 2:
            send(*arguments, **options)

    monkeypatch.setattr(discovery, "FIRST_PAUSE_S", 0.05)
    monkeypatch.setattr(discovery, "AsyncServiceBrowser", note_browser)
    monkeypatch.setattr(Zeroconf, "async_send", send_once_allowed)
    async with (
        discovery.announced([LOOPBACK], 9, fingerprint, "desk", fingerprint[:16]),
        discovery.browsing([LOOPBACK], lambda _, each: heard.append(each and each.fingerprint)),
    ):
        browsers[0].query_scheduler.stop()
        await eventually(lambda: fingerprint in heard)
    assert len(browsers) > 2


async def test_a_public_network_is_named_when_a_computer_is_not_found(public_network, node):
    with pytest.raises(PacktrainError, match=r"No sharing computer named .* as Public"):
        await node.pairings.locate("no such name")


def test_a_public_network_is_named_when_sharing_starts(computer):
    desk = computer("desk", program=(sys.executable, "-c", ON_A_PUBLIC_NETWORK)).share()
    assert f"{LOOPBACK} as Public" in desk.sharing.next("obstacle")["message"]
