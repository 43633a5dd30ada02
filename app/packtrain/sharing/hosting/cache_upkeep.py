"""Ends what the prompt cache holds for borrowers, whether or not a model is loaded."""

import asyncio

from packtrain.sharing.context import GateContext
from packtrain.storage.cache_disk import TIDY_EVERY_S

# The owner's programs unpair in the database, and do not tell the gate.
LOOK_EVERY_S = 1.0


async def keep_cache_tidy(gate: GateContext) -> None:
    while True:
        await asyncio.to_thread(gate.caches.disk.tidy)
        await asyncio.sleep(TIDY_EVERY_S)


async def forget_the_unpaired(gate: GateContext) -> None:
    before: set[bytes] = set()
    while True:
        now = {each.certificate for each in gate.peers.all() if each.borrows}
        for certificate in before - now:
            await gate.caches.delete_borrower(certificate)
        before = now
        await asyncio.sleep(LOOK_EVERY_S)
