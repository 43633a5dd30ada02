"""SQLite's own limit on its size stands in for a full disk. tests/end_to_end fills a real one."""

import contextlib
import shutil

import pytest

from packtrain.chat.archive import Archive
from packtrain.chat.conversation import Conversation, Draft, Editing, Exchange
from packtrain.node.events import ChatOpened, ChatsListed, StorageProblem
from packtrain.node.replies import history
from packtrain.storage.database import Database
from packtrain.storage.disk import DiskFullError
from packtrain.storage.remembered import Remembered
from packtrain.storage.salvage import set_aside_if_damaged
from packtrain.storage.settings import change_settings
from tests.support.nodes import events_of
from tests.support.waiting import eventually

LONG = "word " * 10_000


def allow_pages(database, count):
    """SQLite raises a count that is too low to what the file has."""
    database.query(f"PRAGMA max_page_count = {count}")


def test_what_is_remembered_lasts_without_room_and_a_setting_is_refused(home):
    with contextlib.closing(Database(home.database)) as database:
        allow_pages(database, 1)
        Remembered(database).put("key", LONG)
        Remembered(database).update("key", str, lambda known: known + "!")
        assert Remembered(database).get("key", str) == LONG + "!"
        Remembered(database).forget("k")
        assert Remembered(database).get("key", str) is None
        with pytest.raises(DiskFullError):
            change_settings(database, last_model=LONG)


async def test_chats_are_kept_until_there_is_room(node, monkeypatch):
    monkeypatch.setattr(history, "RETRY_S", 0.01)
    await node.history.start(anew=True)
    allow_pages(node._database, 1)
    chat = node.chat.conversation.with_new(Exchange("Hi", LONG))
    await node.history.keep_draft(chat.id, Draft(LONG, editing=Editing(0, "Ho")))
    node.history._keep(chat, True)
    await node.history.open()
    await node.history.keep_draft(other := node.chat.conversation.id, Draft(LONG))
    assert "is full" in events_of(node, StorageProblem)[-1].problem
    await node.history.open(other)
    assert (node.chat.conversation, events_of(node, ChatOpened)[-1].draft) == (
        Conversation(id=other),
        Draft(LONG),
    )
    await node.history.open(chat.id)
    assert node.chat.conversation == chat

    allow_pages(node._database, 10_000)
    await eventually(lambda: len(events_of(node, ChatsListed)[-1].entries) == 2)
    await eventually(lambda: events_of(node, StorageProblem)[-1].is_over)
    archive = Archive(node._database)
    assert archive.open(chat.id) == (chat, Draft(editing=Editing(0, "Ho")))
    assert archive.draft(other) == Draft(LONG)


def test_a_damaged_database_is_not_set_aside_without_room_for_a_new_one(home, monkeypatch):
    home.database.write_bytes(b"junk" * 500)
    usage = shutil.disk_usage(home.root)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(DiskFullError):
        set_aside_if_damaged(home)
    assert home.database.read_bytes() == b"junk" * 500
