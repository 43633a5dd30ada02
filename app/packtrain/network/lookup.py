"""Finds one paired computer and leases what it offers, for a caller that has no plan."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.network.addresses import announced_hosts
from packtrain.network.identity import Identity, fingerprint
from packtrain.network.links import CONNECT_DEADLINE_S, Link, UnreachableError, quickest
from packtrain.network.tunnel import Tunnel
from packtrain.planning.values import Device
from packtrain.processes.loop_thread import run_apart
from packtrain.protocol.engine import Inventory
from packtrain.protocol.gate import SILENCE_LIMIT_S, Announcement, AskStatus, Contact, OpenLease

ANNOUNCEMENT_DEADLINE_S = CONNECT_DEADLINE_S / 2


def lease_every_device(
    identity: Identity, contact: Contact, engine_version: str, fail: Callable[[PacktrainError], object]
) -> tuple[Tunnel, Contact, tuple[Device, ...]]:
    """It starts with no memory, and grows. The contact that comes back has the address that answered first.

    `fail` hears of every failure, also of one that is raised.
    """
    try:
        contact, inventory = run_apart(_look_up(identity, contact))
        if not inventory.devices:
            raise PacktrainError(f"{contact.name} has no usable device", "run packtrain doctor there")
    except PacktrainError as error:
        fail(error)
        raise
    devices = tuple(replace(each, node=contact.name) for each in inventory.devices)
    lease = OpenLease(engine_version, {each.name: 0 for each in devices})
    return Tunnel(identity, contact, lease, tuple(each.id for each in devices), fail), contact, devices


async def _look_up(identity: Identity, contact: Contact) -> tuple[Contact, Inventory]:
    try:
        link = await quickest(identity, contact)
    except UnreachableError:
        link = await _at_announced_address(identity, contact)
    try:
        async with asyncio.timeout(SILENCE_LIMIT_S):
            link.channel.send(AskStatus(fresh=False))
            addresses = tuple(dict.fromkeys((link.address, *contact.addresses)))
            return replace(contact, addresses=addresses), await link.channel.receive(Inventory)
    except OSError as error:
        raise UnreachableError(contact.name) from error
    finally:
        link.channel.close()


async def _at_announced_address(identity: Identity, contact: Contact) -> Link:
    # Not at the top: a computer that has not moved is found without zeroconf.
    from packtrain.network.discovery import browsing

    heard: asyncio.Queue[Announcement] = asyncio.Queue()

    def note(source: str, announcement: Announcement | None) -> None:
        if announcement and announcement.fingerprint == fingerprint(contact.certificate):
            heard.put_nowait(announcement)

    try:
        async with browsing(announced_hosts(), note):
            announcement = await asyncio.wait_for(heard.get(), ANNOUNCEMENT_DEADLINE_S)
    except OSError:
        raise UnreachableError(contact.name) from None
    return await quickest(identity, replace(contact, addresses=announcement.addresses))
