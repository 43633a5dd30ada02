"""Keeps the computer from sleeping while a borrower is using it."""

import asyncio

from packtrain.sharing.context import GateContext
from packtrain.system.awake import LOOK_EVERY_S, staying_awake


async def stay_awake(gate: GateContext) -> None:
    def is_wanted() -> bool:
        return any(not loan.parked for loan in gate.ledger.loans()) and gate.settings().stay_awake

    while True:
        while not is_wanted():
            await asyncio.sleep(LOOK_EVERY_S)
        with staying_awake():
            while is_wanted():
                await asyncio.sleep(LOOK_EVERY_S)
