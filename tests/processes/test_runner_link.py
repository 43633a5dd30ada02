"""Callers who share one real runner."""

import asyncio

import pytest

from packtrain.node.events import ModelChanged, Text
from packtrain.protocol.runner import ChatMessage, Generate, Sampling, Token
from tests.support.nodes import events_of, greedy, last_reply, load
from tests.support.random_models import write_random_model


def request(tokens=None):
    return Generate((ChatMessage("user", "Hi"),), Sampling(temperature=0, max_tokens=tokens, endless=True))


@pytest.fixture
async def link(node, tmp_path):
    mule = write_random_model(tmp_path / "Mule.gguf", context=131_072, layers=2)
    await load(node, mule, context_length=131_072)
    return node.loader.held.runner


async def test_a_consumer_that_raises_or_stops_late_costs_only_its_own_reply(link):
    def refuse_tokens(message):
        if isinstance(message, Token):
            raise BrokenPipeError

    late = asyncio.Event()
    async with asyncio.timeout(30):
        failed, short, whole = await asyncio.gather(
            link.generate(request(), refuse_tokens, asyncio.Event()),
            link.generate(request(1), lambda message: isinstance(message, Token) and late.set(), late),
            link.generate(request(50), lambda message: None, asyncio.Event()),
            return_exceptions=True,
        )
    assert isinstance(failed, BrokenPipeError)
    assert (short.tokens, whole.tokens) == (1, 50)


async def test_a_listener_that_raises_stops_neither_a_reply_nor_the_model(node, link, caplog):
    node.on_event = lambda event: 1 / 0
    async with asyncio.timeout(30):
        done = await node.chat.send("Hi", greedy(5))
    assert done.tokens == len(last_reply(node).tokens) == len(events_of(node, Text)) == 5
    assert "ZeroDivisionError" in caplog.text
    await node.loader.eject()
    assert events_of(node, ModelChanged)[-1] == ModelChanged(None)
