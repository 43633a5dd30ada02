import re
from pathlib import PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from packtrain.chat.archive import ChatEntry
from packtrain.chat.export import file_stem, write_new_json

ID = "0123abcd" * 4


@given(st.text())
@example("../../x")
@example("CON")
@example("nul.txt ")
@example("-rf \u202egpj.exe")
@example("\U00020000" * 80)
def test_any_title_gives_a_name_that_every_system_takes(title):
    name = f"{file_stem(ChatEntry(ID, title, 0))}.json"
    assert len(name.encode()) < 100 and name.isprintable() and name[0].isalnum()
    assert not re.search(r'[<>:"/\\|?* ]', name)
    assert PureWindowsPath(name).stem.endswith("-0123abcd") and name.count(".") == 1


@pytest.mark.parametrize(
    ("title", "words"),
    [("नमस्ते दुनिया!", "नमस्ते-दुनिया"), ("مرحبا، بك", "مرحبا-بك"), ("cafe\u0301?", "café"), ("❤️🍞", "chat")],
)
def test_a_name_keeps_the_titles_words(title, words):
    assert file_stem(ChatEntry(ID, title, 0)) == f"{words}-0123abcd"


def test_no_file_is_overwritten_or_written_twice(tmp_path):
    (tmp_path / "a-2.json").mkdir()
    names = [write_new_json(tmp_path, "a", content).name for content in (b"1", b"2", b"1", b"2")]
    assert names == ["a.json", "a-3.json"] * 2
    assert [(tmp_path / each).read_bytes() for each in names[:2]] == [b"1", b"2"]
