"""A second computer on this one: a real gate with a home folder of its own, reached over loopback."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

from packtrain.errors import PacktrainError
from packtrain.network.addresses import LOOPBACK
from packtrain.node.node import Node
from packtrain.planning.values.computers import Device
from packtrain.protocol.engine import Inventory
from packtrain.protocol.gate import ShareOptions
from packtrain.sharing.device_speeds import speed_key
from packtrain.storage.database import Database
from packtrain.storage.home import Home
from packtrain.storage.remembered import Remembered

LENDER = "lender"


@contextlib.contextmanager
def at_home(folder: Path) -> Iterator[Home]:
    """Makes that the home folder meanwhile, also for children, which find their identity there."""
    before = os.environ.get("PACKTRAIN_HOME", "")
    os.environ["PACKTRAIN_HOME"] = str(folder)
    try:
        yield Home.open()
    finally:
        os.environ["PACKTRAIN_HOME"] = before


def remember_speeds(home: Home, inventory: Inventory, devices: Iterable[Device]) -> None:
    """Stores these speeds in a home folder, so that its node takes the devices as measured."""
    with contextlib.closing(Database(home.database)) as database:
        for each in devices:
            Remembered(database).put(speed_key(inventory, each, None), each.profile)


@contextlib.asynccontextmanager
async def lender_of(device: Device, borrower: Node, measured: Inventory, folder: Path) -> AsyncIterator[None]:
    """A gate that lends the device, paired with the borrower. Its store is empty, so every weight is sent."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.to_thread, shutil.rmtree, folder, ignore_errors=True)
        with at_home(folder) as home:
            remember_speeds(home, measured, (device, measured.cpu))
            lender = await stack.enter_async_context(Node(home, lambda event: None))
            await lender.sharing.start(ShareOptions(LENDER, (device.name,), port=0, is_announced=False))
        await lender.sharing.open_pairing()
        if not (sharing := lender.sharing.state) or not sharing.pairing.code:
            raise PacktrainError("Sharing has stopped", "try again")
        computer = await borrower.pairings.add_address(f"{LOOPBACK}:{sharing.port}")
        stack.push_async_callback(
            borrower.pairings.unpair, await borrower.pairings.pair(computer, sharing.pairing.code)
        )
        yield
