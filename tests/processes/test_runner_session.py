"""Callers who share one real runner."""

import asyncio
import contextlib
import logging

import pytest
from msgspec.structs import replace

from packtrain.node.events import ModelChanged, Recovering, Text
from packtrain.node.loading.model_state import Unloaded
from packtrain.protocol.runner import ChatMessage, Generate, PromptInfo, Queued, Token
from packtrain.protocol.sampling import Sampling
from tests.support.computers import children_in_role
from tests.support.nodes import borrow, events_of, greedy, last_reply, load
from tests.support.random_models import write_random_model
from tests.support.waiting import eventually


def request(tokens=None):
    return Generate((ChatMessage("user", "Hi"),), Sampling(temperature=0, max_tokens=tokens, endless=True))


@pytest.fixture
async def model(node, tmp_path):
    mule = write_random_model(tmp_path / "Mule.gguf", context=131_072, layers=2)
    await load(node, mule, context_length=131_072)
    return node.manager.current


async def consume(model, request, take=lambda event: None, stop=None):
    async with contextlib.aclosing(model.generate(request, stop)) as events:
        async for event in events:
            take(event)
    return event


async def test_a_consumer_that_raises_or_stops_late_costs_only_its_own_reply(model):
    def refuse_tokens(message):
        if isinstance(message, Token):
            raise BrokenPipeError

    late = asyncio.Event()
    async with asyncio.timeout(30):
        failed, short, whole = await asyncio.gather(
            consume(model, request(), refuse_tokens),
            consume(model, request(1), lambda message: isinstance(message, Token) and late.set(), late),
            consume(model, request(50)),
            return_exceptions=True,
        )
    assert isinstance(failed, BrokenPipeError)
    assert (short.tokens, whole.tokens) == (1, 50)


async def test_one_crash_makes_one_reload_after_which_all_go_on(node, model, caplog):
    caplog.set_level(logging.INFO, "packtrain")
    stop, begun = asyncio.Event(), []
    [runner] = children_in_role("runner")

    def start(scope):
        def take(event):
            begun.extend([scope] if isinstance(event, PromptInfo) else [])

        return asyncio.create_task(consume(model, replace(request(), scope=scope), take, stop))

    replies = [start(scope) for scope in "aabc"]
    await eventually(lambda: len(begun) == 4)
    runner.kill()
    await eventually(lambda: len(begun) == 8)
    stop.set()
    assert {each.ending for each in await asyncio.gather(*replies)} == {"stopped"}
    assert sorted(begun[4:]) == list("aabc") and len(events_of(node, Recovering)) == 1
    assert "Recovering Mule" in caplog.text and " written" in caplog.text and "Hi" not in caplog.text


async def test_a_hosted_model_queues_requests_and_stops_only_the_one_that_is_named(node, computer, tmp_path):
    await borrow(node, desk := computer("desk"))
    mule = write_random_model(tmp_path / "Mule.gguf", context=131_072, layers=2)
    await load(node, mule, "desk=1", run_on="desk", context_length=131_072, parallel=1)
    model, first_stop, second_stop, events = node.manager.current, asyncio.Event(), asyncio.Event(), []
    first = asyncio.create_task(consume(model, request(), events.append, first_stop))
    await eventually(lambda: events)
    second = asyncio.create_task(consume(model, replace(request(), scope="b"), events.append, second_stop))
    third = asyncio.create_task(consume(model, request(3)))
    await eventually(lambda: Queued() in events)
    second_stop.set()
    assert (await second).tokens == 0 and not first.done() and not third.done()
    first_stop.set()
    assert ((await first).ending, (await third).tokens) == ("stopped", 3)
    await eventually(lambda: "from a program" in desk.home.log.read_text())


async def test_a_listener_that_raises_stops_neither_a_reply_nor_the_model(node, model, caplog):
    node.on_event = lambda event: 1 / 0
    async with asyncio.timeout(30):
        done = await node.chat.send("Hi", greedy(5))
    assert done.tokens == len(last_reply(node).tokens) == len(events_of(node, Text)) == 5
    assert "ZeroDivisionError" in caplog.text
    await node.manager.eject()
    assert events_of(node, ModelChanged)[-1] == ModelChanged(Unloaded())
