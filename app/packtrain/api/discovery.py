"""The other computers, as `packtrain devices` lists them."""

import asyncio

from packtrain.node.events import Computer
from packtrain.node.node import Node
from packtrain.storage.home import Home
from packtrain.system.loop_thread import run_blocking


def discover() -> list[Computer]:
    """Lists other computers, after listening for two seconds. Only paired or added ones show their devices.

    A stock rpc-server that was only announced is listed, and is not contacted.
    """
    return run_blocking(_discover())


async def _discover() -> list[Computer]:
    async with Node(Home.open(), lambda event: None) as node:
        pool = node.pool
        await asyncio.gather(
            pool.neighbours.listen_until(lambda: False),
            # For its engine's version, which the others must match.
            node.local.refresh(),
            pool.refresh(),
            pool.refresh_servers(),
        )
        return list(pool.computers())
