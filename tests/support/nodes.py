"""A node in the test's own process."""

import contextlib

from msgspec.structs import replace

from packtrain.node.node import Node
from packtrain.planning.values.plan import Placement
from packtrain.planning.values.split import parse_split
from packtrain.protocol.runner import Done, Token
from packtrain.protocol.sampling import Sampling
from tests.support.computers import children_in_role
from tests.support.waiting import eventually

STORY = "Write a long story about a mule."


def greedy(max_tokens=None):
    return Sampling(temperature=0, max_tokens=max_tokens)


@contextlib.asynccontextmanager
async def recorded_node(home):
    """`events` has all that it emitted. `on_event` may be replaced."""

    def emit(event):
        node.events.append(event)
        node.on_event(event)

    node = Node(home, emit)
    node.events, node.on_event = [], lambda event: None
    async with node:
        yield node


def events_of(node, kind):
    return [event for event in node.events if isinstance(event, kind)]


def last_reply(node):
    return node.chat.conversation.exchanges[-1]


def crash_after(node, tokens):
    """Kills the runner after just that much of its next reply, however the machine schedules them."""
    session = node.manager.current.runner.session
    request = session.request

    async def crash_part_way(asked, stop):
        # One more is written and lost, as a reply's last token would bring what was held back.
        left, longer = tokens, replace(asked.sampling, max_tokens=tokens + 1)
        async for event in request(replace(asked, sampling=longer), stop):
            if left and not isinstance(event, Done):
                left -= isinstance(event, Token)
                yield event
        [runner] = children_in_role("runner")
        runner.kill()
        await eventually(lambda: not node.manager.active)
        await anext(request(asked, stop))  # raises why it has gone

    session.request = crash_part_way


async def borrow(node, lender, *options):
    lender.share("--pair", *options)
    await node.pairings.pair(await node.pairings.locate(lender.address), lender.code)
    return lender


async def load(node, model, split="local/CPU=1", *, first_context=None, **placement):
    """`first_context` stands for the planner's choice on a computer with little memory, so it may grow."""
    wanted = Placement(parse_split(split) if split else (), **{"threads": 1} | placement)
    planned = await node.manager.plan(str(model), wanted)
    if first_context:
        planned = planned._replace(plan=planned.snapshot.plan(replace(wanted, context_length=first_context)))
    return await node.manager.load(planned)


async def written(events):
    """The ids of a reply's tokens."""
    return tuple([each.id async for each in events if isinstance(each, Token)])
