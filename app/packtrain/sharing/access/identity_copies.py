"""Finds another computer that shares with this one's identity, because a home folder was copied."""

import asyncio
import contextlib
from typing import NoReturn

from packtrain.errors import Command, PacktrainError, Problem
from packtrain.network.discovery import browsing
from packtrain.network.identity import fingerprint
from packtrain.network.links import connect
from packtrain.protocol.gate import Address, Announcement, Contact
from packtrain.sharing.context import GateContext

LOOK_AGAIN_S = 5.0
MAX_SUSPECTS = 4


def copied_home(address: Address) -> Problem:
    return Problem(
        f"The computer at {address} has the same identity as this one, because one has a copy of the other's "
        "home folder. If this is the copy, it needs a new identity",
        Command("new-identity"),
    )


async def watch_for_copies(gate: GateContext, hosts: list[str]) -> NoReturn:
    """Sets `copy_at` while another gate proves that it has our key. An announcement alone is no proof."""
    certificate, news = gate.identity.certificate, asyncio.Event()
    suspects: dict[str, Announcement] = {}

    def note(source: str, heard: Announcement | None) -> None:
        if suspects.pop(source, None):
            news.set()
        if heard and heard.fingerprint == fingerprint(certificate) and not source.startswith(gate.instance):
            suspects[source] = heard
            news.set()
        if len(suspects) > MAX_SUSPECTS:
            del suspects[next(iter(suspects))]

    async def address_if_copy(suspect: Announcement) -> Address | None:
        try:
            link = await connect(gate.identity, Contact(suspect.name, certificate, suspect.addresses))
        except PacktrainError:
            return None
        link.channel.close()
        return link.address if link.instance != gate.instance else None

    async with browsing(hosts, note):
        while True:
            news.clear()
            found = await asyncio.gather(*map(address_if_copy, suspects.values()))
            if (address := next(filter(None, found), None)) != gate.copy_at:
                gate.copy_at = address
                gate.changed.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), LOOK_AGAIN_S)
