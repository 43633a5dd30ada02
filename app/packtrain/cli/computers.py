"""The commands that list, pair and add other computers."""

import asyncio
import shlex

import click

from packtrain.cli.options import RPC, TEXT
from packtrain.cli.running import Run, on_node
from packtrain.network.firewall import find_obstacle
from packtrain.network.pairing import parse_code
from packtrain.node.computers.gpu_advice import gpu_advice
from packtrain.planning.values.names import is_server
from packtrain.units import format_size


@click.command()
@click.argument("computer", type=TEXT, metavar="NAME|HOST[:PORT]")
@click.argument("code", nargs=-1, required=True, metavar="CODE")
@click.option(
    "--mutual", is_flag=True, help="Also offer this computer to that one, which means trusting it fully."
)
@on_node
async def pair(run: Run, computer: str, code: tuple[str, ...], mutual: bool) -> None:
    """Pair with a sharing computer, using the six digits that it shows."""
    digits = parse_code(" ".join(code))
    name = await run.node.pairings.pair(await run.node.pairings.locate(computer), digits, mutual=mutual)
    run.output.event("paired", name=name)
    run.output.say(f"Paired with {name}. To see what it offers, run: packtrain devices")
    if mutual:
        run.output.say(f"For its plans to use this computer, run there: {_use(run.node.settings().name)}")


@click.command()
@click.argument("name", type=TEXT)
@on_node
async def use(run: Run, name: str) -> None:
    """Let plans use a computer that offered itself with pair --mutual. It then sees what you ask."""
    name = await run.node.pairings.use(name)
    run.output.event("using", name=name)
    run.output.say(f"Plans may now use {name}.")


def _use(name: str) -> str:
    return shlex.join(["packtrain", "use", name])


@click.command()
@click.argument("name", type=TEXT)
@on_node
async def unpair(run: Run, name: str) -> None:
    """End the pairing with a computer, both ways."""
    name = await run.node.pairings.unpair(name)
    run.output.event("unpaired", name=name)
    run.output.say(f"Unpaired from {name}.")


@click.command()
@click.argument("borrower", type=TEXT)
@click.argument("sharer", type=TEXT)
@on_node
async def introduce(run: Run, borrower: str, sharer: str) -> None:
    """Let BORROWER use SHARER for this computer's models, with full trust, while it is paired with both."""
    borrower, sharer = await run.node.pairings.introduce(borrower, sharer)
    run.output.event("introduced", borrower=borrower, sharer=sharer)
    run.output.say(f"{borrower} may now use {sharer} for this computer's models.")


@click.group()
def rpc() -> None:
    """Plain llama.cpp rpc-servers that every plan may use. Their links are unencrypted."""


@rpc.command()
@click.argument("address", type=TEXT, metavar="HOST[:PORT]")
@on_node
async def add(run: Run, address: str) -> None:
    """Remember a server."""
    server = await run.node.pool.add_server(address)
    run.output.event("added", name=server.name)
    run.output.say(f"Added {server.name}. Plans may now use it, over an unencrypted link.")


@rpc.command()
@click.argument("address", type=TEXT, metavar="HOST[:PORT]")
@on_node
async def remove(run: Run, address: str) -> None:
    """Forget a server."""
    name = await run.node.manager.remove_server(address)
    run.output.event("removed", name=name)
    run.output.say(f"Removed {name}.")


@click.command()
@RPC
@on_node
async def devices(run: Run, servers: tuple[str, ...]) -> None:
    """List the devices that this computer can use, and other computers that are sharing."""
    pool, output = run.node.pool, run.output
    await pool.neighbours.listen()
    here, *_ = await asyncio.gather(run.node.local.refresh(), pool.refresh(), pool.refresh_servers(servers))
    found = [*here.devices, *(device for computer in pool.computers(servers) for device in computer.devices)]
    for each in found:
        output.event(
            "device",
            id=each.id,
            free_bytes=each.free_bytes,
            total_bytes=each.total_bytes,
            description=each.description,
            unencrypted=is_server(each.node),
        )
    rows = [
        (each.id, each.description, format_size(each.free_bytes), format_size(each.total_bytes))
        for each in found
    ]
    output.table(("Device", "What", "Free", "Total"), list(rows))
    if advice := gpu_advice(here):
        output.say(advice)
    await pool.neighbours.listen_until(lambda: False)
    if not pool.neighbours.names():
        output.obstacle(await find_obstacle(pool.neighbours.own_hosts))
    for computer in pool.computers(servers):
        addresses = [str(address) for address in computer.addresses]
        output.event(
            "computer",
            name=computer.name,
            addresses=addresses,
            lends=computer.lends,
            borrows=computer.borrows,
            offers=computer.offers,
            lends_for=computer.lends_for,
            problem=computer.problem,
            warning=computer.warning,
            unencrypted=computer.is_server,
        )
        if computer.problem or computer.warning:
            output.say(computer.problem or computer.warning)
        elif computer.is_server and not computer.lends:
            output.say(
                f"{computer.announced_as} ({computer.name}) is an unencrypted llama.cpp server; "
                f"to use it, give --rpc {computer.name}."
            )
        elif computer.can_pair:
            output.say(
                f"{computer.name} ({addresses[0]}) is sharing; to use it, run packtrain pair with its code."
            )
        if computer.offers:
            output.say(
                f"{computer.name} offers its devices; for plans to use them, run: {_use(computer.name)}"
            )
        if computer.lends_for:
            output.say(f"{computer.name} is used only for the models of {' and '.join(computer.lends_for)}.")
        if computer.borrows:
            vouched = (
                f", introduced by {' and '.join(computer.introduced_by)}" if computer.introduced_by else ""
            )
            output.say(f"{computer.name} may use this computer{vouched}.")
