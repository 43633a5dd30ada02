import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from packtrain.chat.archive import ChatEntry
from packtrain.chat.attachments import MAX_BYTES, Attachment, read_attachment
from packtrain.chat.conversation import Conversation, Draft, Exchange
from packtrain.chat.details import PromptDetails
from packtrain.chat.export import exported
from packtrain.chat_format.reasoning import split_reasoning
from packtrain.chat_format.reply_parser import ReplyParser
from packtrain.errors import PacktrainError


def replies_in(turns):
    others = (other for turn in turns for other in turn["other_versions"])
    return [turn["reply"] for turn in turns] + [reply for other in others for reply in replies_in(other)]


@given(
    st.lists(st.tuples(st.sampled_from(["send", "again", "switch"]), st.integers(0, 9), st.integers(0, 9)))
)
def test_no_reply_is_ever_lost(steps):
    chat, written = Conversation(exchanges=(Exchange("Hi", "first"),)), ["first"]
    for number, (step, index, version) in enumerate(steps):
        index %= len(chat.exchanges)
        if step == "switch":
            chat = chat.with_version(index, version % (len(chat.exchanges[index].others) + 1))
            continue
        chat = chat.with_new(Exchange("More")) if step == "send" else chat.with_new_version(index, "Again")
        chat = chat.with_last(replace(chat.exchanges[-1], reply=str(number)))
        written.append(str(number))
    assert sorted(
        replies_in(json.loads(exported(ChatEntry(chat.id, "Chat", 0), chat, Draft(), "json"))["turns"])
    ) == sorted(written)


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        ("\n<think>Hm</think>\n\nYes", ("Hm", "Yes", False)),
        ("<think>Hm", ("Hm", "", True)),
        ("Use <think> tags", ("", "Use <think> tags", False)),
        ("<|channel|>final<|message|>Yes", ("", "Yes", False)),
    ],
)
def test_reasoning_is_told_from_the_answer(reply, parts):
    assert split_reasoning(reply) == parts
    # Programs get the same, piece by piece.
    parser = ReplyParser()
    pieces = [*(piece for character in reply for piece in parser.feed(character)), *parser.end()]
    for kind, text in zip(("reasoning", "answer"), parts, strict=False):
        assert "".join(each.text for each in pieces if each.kind == kind) == text


def test_the_model_reads_attachments_and_not_its_earlier_reasoning():
    first = Exchange(
        "Why?",
        "Hm</think>Because",
        attachments=(Attachment("a.md", "```\nx\n```"),),
        prompt_details=PromptDetails(9, 99, opening="<think>"),
    )
    messages = Conversation(exchanges=(first, Exchange("And?"))).messages()
    assert [each.content for each in messages] == [
        "a.md:\n````\n```\nx\n```\n````\n\nWhy?",
        "Because",
        "And?",
    ]


def test_a_file_from_windows_reads_as_any_other(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffcafé\r\n".encode())
    assert read_attachment(tmp_path / "a.txt") == Attachment("a.txt", "café\n")


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"\x89PNG", "not UTF-8"), (b"a\0b\0", "not UTF-8"), (b"a" * (MAX_BYTES + 1), "is over")],
    ids=["picture", "utf-16", "large"],
)
def test_other_files_are_refused(tmp_path, content, problem):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(PacktrainError, match=problem):
        read_attachment(tmp_path / "a")
