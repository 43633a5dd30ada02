"""Pieces of prompts, and replies, that are on several computers at once."""

import asyncio
import contextlib
import itertools
import random

import numpy as np
import pytest
from msgspec.structs import replace

from packtrain.engine.native.context_memory import ContextMemory, TokenRun
from packtrain.engine.native.devices import local_handle
from packtrain.engine.native.lanes import Lane
from packtrain.engine.runner import loading
from packtrain.planning.values.plan import Rule, Stage
from packtrain.protocol.framing import Progress
from packtrain.protocol.runner import LimitCache, Token
from tests.support.chat_models import FAMILIES, chat_model, words
from tests.support.computers import children_in_role
from tests.support.nodes import borrow, load
from tests.support.random_models import Sizes
from tests.support.runners import asking, check_against_cold, write
from tests.support.stock_servers import EngineServer, UnevenLink
from tests.support.waiting import eventually

PIECE = 32
EXPERTS = r"blk\.{}\..*_exps"


@pytest.fixture(scope="module")
def servers():
    with contextlib.closing(EngineServer(devices=2)) as first, contextlib.closing(EngineServer()) as second:
        yield first, second


@pytest.fixture
def links(servers, home):
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(UnevenLink(server, seed))).known_to(home)
            for seed, server in enumerate(servers)
        ]


async def split(node, links, kind, *others, **placement):
    """Over this computer, the others, both devices of one plain server, and another."""
    devices = ["local/CPU", *others, links[0].device, f"{links[0].name}/1", links[1].device]
    placement |= {"servers": tuple(each.name for each in links), "run_on": "local", "context_length": 2048}
    model = chat_model(kind, layers=8)
    active = await load(node, model, ",".join(f"{each}=1" for each in devices), batch=PIECE, **placement)
    for each in links:
        each.most_s = 0.02
    return model, active.plan, node.manager.current.runner.session


def tokens(count, seed=0):
    return random.Random(seed).choices(range(400, 1000), k=count)


def pieces_of(written):
    ends = [
        round(each.fraction * written.done.prompt_tokens)
        for each in written.events
        if isinstance(each, Progress)
    ]
    return list(itertools.pairwise([*ends, written.done.prompt_tokens]))


def one_at_a_time(model, plan, prompt, pieces):
    """The logits of this computer alone, from the same pieces."""
    cpu = plan.layout.runner_cpu
    layout = replace(plan.layout, stages=(Stage(cpu, 8),), output=cpu, overrides=())
    alone = replace(plan, layout=layout, options=replace(plan.options, lanes=0))
    with contextlib.closing(loading.load(str(model), alone, {cpu.id: local_handle("CPU")})) as llama:
        memory, lane = ContextMemory(llama, 0), Lane(llama.ctx)
        for start, end in pieces:
            assert memory.decode(
                [TokenRun(0, start, prompt[start:end], end == len(prompt))], lane, may_set_aside=False
            )
        return llama.last_logits().copy()


@pytest.mark.parametrize("kind", FAMILIES)
async def test_under_random_delays_a_split_computes_what_one_computer_does(
    kind, node, links, computer, monkeypatch
):
    monkeypatch.setenv(loading.NO_CACHE_ROWS, "1")
    others, rules = [], ()
    if kind == "mixture-of-experts":
        await borrow(node, computer("desk"))
        others = ["desk/CPU"]
        rules = Rule(EXPERTS.format(2), "local/CPU"), Rule(EXPERTS.format(7), links[0].device)
    model, plan, session = await split(node, links, kind, *others, rules=rules, parallel=4)
    prompt = tokens(400)

    written = await write(session, asking(prompt, 1))

    assert len(pieces := pieces_of(written)) > plan.pieces_in_flight and written.logits.std() > 0.1
    assert np.array_equal(written.logits[0], one_at_a_time(model, plan, prompt, pieces))

    # Replies in lanes, and a prompt of several pieces beside them.
    assert plan.options.lanes > 1 or rules
    requests = [asking(tokens(size, size), 8, scope=f"caller {size}") for size in (10, 20, 110, 30)]
    replies = await asyncio.gather(*(write(session, each) for each in requests))
    for each in links:
        each.most_s = 0
    for request, reply in zip(requests, replies, strict=True):
        await check_against_cold(session, request, reply)


async def test_a_checkpoint_between_pieces_in_flight_serves_a_later_prompt(node, links):
    _, _, session = await split(node, links, "hybrid", parallel=2)
    chat = [words(200, 1), words(200, 2)]
    await write(session, asking(chat))

    written = await write(session, request := asking([chat[0], words(30, 3)]))

    assert written.done.reused_tokens >= 200
    await check_against_cold(session, request, written)


async def test_a_reply_that_gives_way_with_a_token_in_flight_is_not_read_again(node, links):
    _, _, session = await split(node, links, "hybrid", parallel=2)
    for each in links:
        each.most_s = 0
    # Saved state would count as well.
    session.stream.send(LimitCache(0))
    before, events = links[0].returned_bytes, []
    first = asyncio.create_task(write(session, asking(tokens(4), 60, scope="greedy")))
    request = asking(tokens(30, 1), 60, scope="greedy")
    second = asyncio.create_task(write(session, request, events=events))
    await eventually(lambda: any(isinstance(each, Token) for each in events))

    replies = [await write(session, asking(tokens(4, 2), 1, scope="newcomer")), await first, await second]

    passed = (links[0].returned_bytes - before) / (Sizes.width * 4)
    assert passed < sum(each.done.prompt_tokens + each.done.tokens for each in replies) + 15
    await check_against_cold(session, request, replies[-1])


async def test_earlier_stages_run_ahead_of_a_stalled_one_but_not_far_and_stop_is_heard(node, links, servers):
    _, plan, session = await split(node, links, "dense", parallel=2)
    # The engine asks about each size of batch once.
    await write(session, asking(tokens(3 * PIECE), 1))
    each_piece, before = PIECE * Sizes.width * 4, links[0].returned_bytes
    links[1].flowing.clear()
    stop, events = asyncio.Event(), []
    reading = asyncio.create_task(write(session, asking(tokens(50 * PIECE, 2)), stop, events))

    await eventually(lambda: links[0].returned_bytes - before > 3 * each_piece)
    assert not any(each.fraction for each in events if isinstance(each, Progress))
    stop.set()
    stopped = await reading
    assert stopped.done.ending == "stopped" and not any(isinstance(each, Token) for each in events)
    assert links[0].returned_bytes - before < (plan.pieces_in_flight + 1) * each_piece

    # What was in flight is kept.
    links[1].flowing.set()
    again = await write(session, request := asking(tokens(50 * PIECE, 2)[: 20 * PIECE]))
    assert again.done.reused_tokens >= 3 * PIECE
    await check_against_cold(session, request, again)


async def test_a_lender_that_is_lost_with_pieces_in_flight_costs_only_time(node, computer):
    await borrow(node, desk := computer("desk"))
    await borrow(node, computer("attic"))
    await load(node, chat_model("hybrid", layers=8), "local=1,desk=1,attic=1", batch=PIECE, run_on="local")
    request, events = asking(tokens(1500), 3), []

    async for event in node.manager.current.generate(request):
        if isinstance(event, Progress) and (event.fraction or 0) > 0.1 and not events:
            events.append(event)
            [worker] = children_in_role("worker", desk.sharing.process.pid)
            worker.kill()
        elif isinstance(event, Token):
            events.append(event)

    assert [type(each) for each in events] == [Progress, Token, Token, Token]
    assert event.ending == "max_tokens"
