"""A long-lived node, used as the window uses one. Orders and events are lines of JSON."""

import asyncio
import json
import sys
import time

import msgspec

from packtrain.errors import PacktrainError
from packtrain.node import events
from packtrain.node.loading.manager import PlannedLoad
from packtrain.node.loading.model_state import Ready, Waiting
from packtrain.node.node import Node
from packtrain.planning.values.plan import Placement
from packtrain.storage.home import Home
from tests.support.nodes import greedy, last_reply

PROGRAM = (sys.executable, "-m", "tests.faults.laptop")


def tell(event, **fields):
    # On Linux, all processes read the same monotonic clock.
    print(json.dumps({"event": event, "at": time.monotonic(), **fields}), flush=True)


def show(event):
    match event:
        case events.LoadProgress(progress):
            tell("loading", step=progress.step, fraction=progress.fraction)
        case events.ModelChanged(Ready(model)):
            tell("loaded", devices=[each.id for each in model.plan.layout.devices_with_layers])
        case events.PromptProgress():
            tell("prompt")
        case events.Text(text):
            tell("text", text=text)
        case events.Recovering(problem, lost):
            tell("recovering", message=problem, lost=lost)
        case Waiting(reason):
            tell("waiting", message=str(reason))
        case events.ComputersChanged(computers):
            tell("computers", computers=msgspec.to_builtins(computers))


async def chat(node, model, placement, prompt, tokens):
    placement = msgspec.convert(placement, Placement)
    snapshot, plan, _ = await node.manager.plan(model, placement)
    tell("plan", runs_on=plan.layout.runs_on, lenders=plan.layout.lenders)
    await node.manager.load(PlannedLoad(snapshot, plan, placement))
    await node.chat.start_new()
    done = await node.chat.send(prompt, greedy(tokens))
    return {"reply": last_reply(node).reply, "prompt_tokens": done.prompt_tokens}


async def eject(node):
    await node.manager.eject()
    await node.manager.eject_from()
    return {"away": [each.contact.name for each in node.pool.lenders() if not each.is_connected]}


async def main():
    home = Home.open()
    home.start_logging()
    async with Node(home, show) as node:
        await node.watch()
        tell("ready")
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            try:
                tell("done", **await {"chat": chat, "eject": eject}[order.pop("order")](node, **order))
            except PacktrainError as error:
                tell("done", error=str(error))


if __name__ == "__main__":
    asyncio.run(main())
