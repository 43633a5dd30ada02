import contextlib

import msgspec
import pytest

from packtrain.chat.archive import Archive
from packtrain.chat.conversation import Conversation, Draft, Editing, Exchange
from packtrain.chat.details import ChatSampling
from packtrain.errors import PacktrainError
from packtrain.protocol.sampling import Sampling
from packtrain.storage.database import MIGRATIONS, Database
from packtrain.storage.settings import change_settings, read_settings


@pytest.fixture
def archive(home):
    with contextlib.closing(Database(home.database)) as database:
        yield Archive(database)


def saved(archive, prompt, reply="Yes"):
    chat = Conversation(exchanges=(Exchange(prompt, reply),))
    archive.save(chat)
    return chat


def titles(archive, search=""):
    return [each.title for each in archive.entries(search, 10)]


def test_a_database_of_version_1_gains_chats_and_keeps_its_settings(tmp_path):
    with contextlib.closing(Database(tmp_path / "old.db", MIGRATIONS[:1])) as old:
        change_settings(old, name="desk")
    with contextlib.closing(Database(tmp_path / "old.db")) as database:
        saved(Archive(database), "Hi")
        assert (read_settings(database).name, titles(Archive(database))) == ("desk", ["Hi"])


def test_a_chat_comes_back_whole_with_its_versions_and_draft(archive):
    before = Conversation(
        "Be brief",
        (Exchange("A", "1", (5, 6), model_id="ab"), Exchange("B", "2")),
        ChatSampling.of(Sampling(0.2)),
    )
    archive.save(before)
    chat = before.with_new_version(0, "C")
    archive.save(chat, before)
    archive.save_draft(chat.id, Draft("D"))
    assert archive.open(chat.id) == (chat, Draft("D"))


def structs_in(kind, seen):
    if isinstance(kind, msgspec.inspect.StructType) and kind.cls not in seen:
        seen.add(kind.cls)
        for each in kind.fields:
            structs_in(each.type, seen)
    for inner in (*getattr(kind, "types", ()), *getattr(kind, "item_types", ())):
        structs_in(inner, seen)
    if hasattr(kind, "item_type"):
        structs_in(kind.item_type, seen)
    return seen


def test_nothing_stored_is_a_wire_message_or_carries_a_class_name():
    stored = structs_in(msgspec.inspect.type_info(tuple[Conversation, Draft]), set())
    assert {Exchange, Editing, ChatSampling} < stored
    for each in stored:
        assert each.__module__.startswith("packtrain.chat.") and not each.__struct_config__.tag, each


def test_a_chats_sampling_reaches_the_runner_as_it_was_chosen():
    chosen = Sampling(0.2, 7, 64, top_k=3, top_p=0.5, min_p=0.1, effort="none", repeat_penalty=1.1)
    assert ChatSampling.of(chosen).for_runner() == chosen


def test_a_chat_in_a_later_format_is_not_called_damaged(home, archive):
    chat = saved(archive, "Hi")
    with contextlib.closing(Database(home.database)) as database:
        database.query("UPDATE chats SET options = ?", msgspec.msgpack.encode({"format": 99, "system": []}))
    with pytest.raises(PacktrainError, match="newer Packtrain"):
        archive.open(chat.id)


@pytest.mark.parametrize(
    "search", ["京", "京都", "STRASSE", "ПРИВЕТ", "100%", '"a_b*', "🍞", "cafe\u0301", "first 都"]
)
def test_search_takes_any_script_and_any_characters(archive, search):
    saved(archive, "First", '我想去京都 Straße привет \0 100% "a_b*" 🍞 café')
    saved(archive, "Second", "1000 aab cafe")
    assert titles(archive, search) == ["First"]


def test_a_name_stays_and_a_deleted_chat_returns_until_it_is_erased(archive):
    chat = saved(archive, "First")
    archive.rename(chat.id, " Trip\nplan ")
    archive.save(chat.with_new_version(0, "Other"), chat)
    archive.set_deleted(chat.id, True)
    assert titles(archive) == []
    archive.set_deleted(chat.id, False)
    assert titles(archive, "trip first") == ["Trip plan"]
    archive.set_deleted(chat.id, True)
    archive.erase_deleted()
    archive.set_deleted(chat.id, False)
    assert titles(archive) == []
