"""Replies that go on while another chat is open. The runner is real; the test lets its tokens through."""

import asyncio
import contextlib

import pytest

from packtrain.chat.archive import Archive
from packtrain.chat.conversation import Draft
from packtrain.node.events import ChatOpened, ChatsListed, ChatsMarked
from packtrain.node.replies import chat_session
from packtrain.protocol.runner import Token, text_of
from packtrain.ui.state import State, after
from tests.faults.counting_model import counted, write_counting_model
from tests.support.nodes import crash_after, events_of, greedy, last_reply, load, recorded_node
from tests.support.waiting import eventually

TOKENS = 30


@pytest.fixture
async def loaded(node, tmp_path, monkeypatch):
    monkeypatch.setattr(chat_session, "KEEP_EVERY_S", 0.01)
    await load(node, write_counting_model(tmp_path / "counting.gguf", layers=1, feed_forward=256))
    await node.history.start(anew=True)


class PacedChat:
    """A new chat with a reply under way, which gets no more tokens than it is allowed."""

    @classmethod
    async def begin(cls, node):
        self, generate = cls(), node.manager.generate
        await node.history.open()
        self.id, self.allowed, self.texts = node.chat.conversation.id, asyncio.Semaphore(0), []

        async def paced(*arguments, **options):
            del node.manager.generate
            async with contextlib.aclosing(generate(*arguments, **options)) as events:
                async for event in events:
                    if isinstance(event, Token):
                        await self.allowed.acquire()
                        self.texts.append(text_of(event.pieces, "answer"))
                    yield event

        node.manager.generate = paced
        self.reply = asyncio.create_task(node.chat.send("Count.", greedy(TOKENS)))
        await self.go_to(2)
        return self

    async def go_to(self, tokens):
        for _ in range(tokens - len(self.texts)):
            self.allowed.release()
        await eventually(lambda: len(self.texts) == tokens)


def marks(node):
    return events_of(node, ChatsMarked)[-1].marks


def shown(node):
    """The last reply, as the window would have it."""
    state = State()
    for event in node.events:
        state = after(state, event)
    return state.conversation.exchanges[-1].parts(state.streamed).answer


async def test_chats_that_are_left_go_on_unheard_and_are_saved_as_they_go(node, loaded):
    first = await PacedChat.begin(node)
    await node.history.keep_draft(first.id, Draft("And then?"))
    second = await PacedChat.begin(node)
    await node.history.open()
    assert marks(node) == {first.id: "writing", second.id: "writing"}

    heard, archive = len(node.events), Archive(node._database)
    for chat in (second, first):
        await chat.go_to(10)
        await eventually(lambda chat=chat: archive.open(chat.id)[0].exchanges[-1].tokens == counted(10))
    assert node.events[heard:] == []

    await node.history.open(first.id)
    assert events_of(node, ChatOpened)[-1].draft == Draft("And then?")
    assert [each.id for each in events_of(node, ChatsListed)[-1].entries] == [second.id, first.id]
    await first.go_to(20)
    await second.go_to(TOKENS)
    await second.reply
    assert shown(node).strip() == "".join(first.texts).strip()
    assert marks(node) == {first.id: "writing", second.id: "ended"}

    await first.go_to(TOKENS)
    await first.reply
    assert marks(node) == {second.id: "ended"}
    await node.history.open(second.id)
    assert (marks(node), last_reply(node).tokens) == ({}, counted(TOKENS))


async def test_a_reply_that_nobody_watches_outlasts_a_fault(node, loaded):
    crash_after(node, 5)
    chat = await PacedChat.begin(node)
    await node.history.open()
    await chat.go_to(TOKENS)
    await chat.reply
    assert marks(node) == {chat.id: "ended"}
    await node.history.open(chat.id)
    assert last_reply(node).tokens == counted(TOKENS) and last_reply(node).notes


async def test_a_mark_outlasts_the_program_until_its_chat_is_opened(node, home, loaded):
    cut = await PacedChat.begin(node)
    await node.history.open()
    await node.history.entries()  # which waits for the disk
    async with recorded_node(home) as later:  # what a kill would leave
        await later.history.start(anew=False)
        assert marks(later) == {cut.id: "failed"}
        await later.history.open(cut.id)
        assert marks(later) == {}
    cut.reply.cancel()
