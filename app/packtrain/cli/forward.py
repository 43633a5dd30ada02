"""`packtrain forward`."""

import asyncio

import click

from packtrain.api.forward import Forward
from packtrain.cli.options import TEXT
from packtrain.cli.running import Run, on_node
from packtrain.network.addresses import LOOPBACK
from packtrain.network.ports import open_port
from packtrain.network.stock.link import STOCK_PORT


@click.command()
@click.argument("name", type=TEXT)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=STOCK_PORT, metavar="P", help="0 picks a free one."
)
@on_node
async def forward(run: Run, name: str, port: int) -> None:
    """Let llama.cpp's own programs use the paired computer NAME with --rpc, until Ctrl-C."""
    node, output, loop = run.node, run.output, asyncio.get_running_loop()
    output.become_service()
    lender = node.pool.lender(name)
    with open_port([LOOPBACK], port)[0] as listener:
        here, _ = await asyncio.gather(node.local.refresh(), node.pool.refresh([name]))
        if problem := lender.problem:
            raise problem
        problems: asyncio.Queue[str] = asyncio.Queue()
        Forward(
            node.home,
            lender.contact,
            here.engine_version,
            lambda problem: loop.is_closed() or loop.call_soon_threadsafe(problems.put_nowait, problem),
        ).start(listener)
        port, name = listener.getsockname()[1], lender.name
        devices = [each.id for each in lender.inventory.devices] if lender.inventory else []
        warning = (
            f"While this runs, the port is open to every local account on this computer, and gives it "
            f"your access to {name}."
        )
        output.event("listening", port=port, devices=devices, warning=warning)
        output.say(f"To use {', '.join(devices)}, give llama.cpp's programs: --rpc {LOOPBACK}:{port}")
        output.note(warning)
        while message := await problems.get():
            output.event("problem", message=message)
            output.note(message)
