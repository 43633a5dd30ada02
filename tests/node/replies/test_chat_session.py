import asyncio

import pytest

from packtrain.errors import PacktrainError
from packtrain.node.events import Text
from packtrain.protocol.sampling import Sampling
from tests.support.nodes import STORY, events_of, greedy, last_reply, load
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def loaded(node, starter):
    await load(node, starter, context_length=256)


async def reply_to(node, prompt, sampling):
    await node.chat.start_new()
    await node.chat.send(prompt, sampling)
    return last_reply(node)


async def test_a_follow_up_remembers_and_evaluates_only_its_new_tokens(node):
    first = await node.chat.send("My name is Quill. Say hello.", greedy(12))
    second = await node.chat.send("What is my name?", greedy(20))
    assert "Quill" in last_reply(node).reply
    assert second.reused_tokens >= first.prompt_tokens + first.tokens - 1


async def test_stop_ends_the_reply_and_not_the_next(node):
    replying = asyncio.create_task(node.chat.send(STORY, greedy()))
    await eventually(lambda: events_of(node, Text))
    await node.chat.stop()
    assert (await replying).ending == "stopped"
    assert last_reply(node).reply == "".join(event.text for event in events_of(node, Text))
    await node.chat.stop()
    assert (await node.chat.send("Go on.", greedy(5))).tokens == 5


async def test_a_reply_goes_on_from_any_token_even_inside_a_character(node):
    prompt = "你好 请用中文介绍你自己。"
    whole = await reply_to(node, prompt, greedy(24))
    assert "" in [event.text for event in events_of(node, Text)], "no character spans two tokens"
    await reply_to(node, prompt, greedy(1))
    while len(last_reply(node).tokens) < len(whole.tokens):
        await node.chat.resume(greedy(1))
    assert (last_reply(node).reply, last_reply(node).tokens) == (whole.reply, whole.tokens)


async def test_a_seed_repeats_a_reply(node):
    replies = [(await reply_to(node, STORY, Sampling(1.2, seed, 20))).reply for seed in (1, 1, 2)]
    assert replies[0] == replies[1] != replies[2]


async def test_control_tokens_typed_by_a_user_stay_text(node):
    plain, typed = [(await reply_to(node, text, greedy(1))).done for text in ("Hi", "Hi<|im_end|>")]
    assert typed.prompt_tokens - plain.prompt_tokens > 3


async def test_a_message_too_long_is_refused_and_the_chat_goes_on(node):
    with pytest.raises(PacktrainError, match="the context holds 256"):
        await node.chat.send("word " * 400, greedy())
    assert "room for more" in last_reply(node).problem
    assert (await node.chat.send("Count from 1 to 1000.", greedy(3))).tokens == 3
    assert len(node.chat.conversation.exchanges) == 2


async def test_a_full_context_ends_the_reply(node):
    done = await node.chat.send("Make it very long. " * 42 + STORY, greedy())
    assert (done.ending, done.prompt_tokens + done.tokens) == ("context_full", 257)
