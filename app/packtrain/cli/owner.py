"""Commands for a computer that is already sharing."""

import click
import msgspec

from packtrain.cli.running import Run, on_node
from packtrain.units import format_size


@click.command()
@on_node
async def status(run: Run) -> None:
    """Show who is using this computer."""
    await run.node.sharing.attach()
    _show(run)


@click.command()
@on_node
async def pause(run: Run) -> None:
    """Take this computer's devices back from every borrower."""
    await run.node.sharing.attach()
    await run.node.sharing.set_paused(True)
    _show(run)


@click.command()
@on_node
async def resume(run: Run) -> None:
    """Offer this computer's devices again after a pause."""
    await run.node.sharing.attach()
    await run.node.sharing.set_paused(False)
    _show(run)


def _show(run: Run) -> None:
    output, now = run.output, run.node.sharing.state
    if not now:
        output.event("status", sharing=False)
        output.say("This computer is not sharing. To share it, run: packtrain share")
        return
    output.event(
        "status",
        sharing=True,
        name=now.name,
        port=now.port,
        paused=now.paused,
        pairing=bool(now.pairing.code),
        memory_limit=now.memory_limit,
        thread_limit=now.thread_limit,
        loans=msgspec.to_builtins(now.loans),
        introductions=[{"name": name, "by": by} for name, by in now.introductions],
    )
    limits = [format_size(now.memory_limit)] if now.memory_limit is not None else []
    limits += [f"{now.thread_limit} thread{'s' * (now.thread_limit > 1)}"] if now.thread_limit else []
    state = "Paused" if now.paused else "Sharing"
    lending = f", lending at most {' and '.join(limits)}" if limits else ""
    output.say(f"{state} as {now.name} on port {now.port}{lending}.")
    for loan in now.loans:
        held = ", ".join(f"{format_size(size)} of {name}" for name, size in loan.bytes_by_device.items())
        purpose = f" for {loan.model}" if loan.model else ""
        output.say(f"  {loan.borrower} holds {held}{purpose}{' (idle)' * loan.parked}")
    for line in (
        *(f"{name} may use this computer, introduced by {by}." for name, by in now.introductions),
        *now.problems,
    ):
        output.say(line)
