"""Cuts Markdown into pieces that can be shown apart, so that only the end of a growing reply is redone."""

import re
from itertools import accumulate
from typing import NamedTuple

from markdown_it import MarkdownIt

# Prose is cut at the first paragraph or list item after this many characters.
PROSE_LENGTH = 1200
# A table is cut at the first row after this many, and goes on under a copy of its header.
TABLE_LENGTH = 3000
# A paragraph, which Qt lays out whole, is cut at the first sentence after this many.
PARAGRAPH_LENGTH = 4000

_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")

# Both end before a letter, which starts no list, heading or fence.
_SENTENCE_END = re.compile(r"(?:[.!?][ \n]|[\u3002\uff01\uff1f])(?=[^\W\d_])")
_WORD_END = re.compile(r"\w[ \n](?=[^\W\d_])")


class Block(NamedTuple):
    """A piece of a reply: prose, or code in a `language`."""

    text: str
    # None for prose.
    language: str | None
    # Where it starts in the reply, if parsing can start again from there.
    restart: int | None
    # The lines that `text` repeats, if it goes on with a table.
    header: str = ""


class Blocks:
    """Cuts one growing reply into blocks, and keeps those that can no longer change."""

    def __init__(self) -> None:
        self.markdown = ""
        self._blocks: list[Block] = []

    def of(self, markdown: str) -> list[Block]:
        # Not from the last one, whose first line may yet turn out to belong to the one before.
        restarts = [(index, each.restart) for index, each in enumerate(self._blocks) if each.restart]
        kept, start = restarts[-2] if len(restarts) > 1 and markdown.startswith(self.markdown) else (0, 0)
        header = self._blocks[kept].header if start else ""
        self.markdown, self._blocks = markdown, self._blocks[:kept] + _cut(markdown[start:], start, header)
        return self._blocks


def _cut(text: str, offset: int, header: str) -> list[Block]:
    text, offset = header + text, offset - len(header)
    line_starts = [0, *accumulate(map(len, _LINE.findall(text)))]
    blocks: list[Block] = []
    start, is_at_top = len(header), True
    table_start = rows_start = 0

    def end_prose(end: int) -> None:
        # What follows code in a list is still indented, and would be taken for code itself.
        if prose := (header + text[start:end]).strip():
            blocks.append(Block(prose, None, offset + start if is_at_top else None, header))

    for token in _PARSER.parse(text):
        if not token.map:
            continue
        first, end = (line_starts[line] for line in token.map)
        is_top = token.level == 0 or (token.level == 1 and token.type == "list_item_open")
        if token.type in ("fence", "code_block"):
            end_prose(first)
            language = "".join(token.info.split()[:1])
            blocks.append(
                Block(token.content.removesuffix("\n"), language, offset + first if is_top else None)
            )
            start, is_at_top, header = end, is_top, ""
        elif is_top and first - start > PROSE_LENGTH:
            end_prose(first)
            start, is_at_top, header = first, True, ""
        elif token.type == "tr_open" and token.level == 2 and first - max(start, rows_start) > TABLE_LENGTH:
            end_prose(first)
            start, is_at_top, header = first, True, text[table_start:rows_start]
        while token.type == "paragraph_open" and is_top and (cut := _pause(text, max(start, first), end)):
            end_prose(cut)
            start, is_at_top, header = cut, True, ""
        if token.type == "table_open":
            table_start, rows_start = first, line_starts[token.map[0] + 2]
    end_prose(len(text))
    return blocks


def _pause(text: str, start: int, end: int) -> int | None:
    """Where to cut a long paragraph: outside emphasis, code and links, or failing that between any words."""
    limit = min(end, start + 2 * PARAGRAPH_LENGTH)
    for found in _SENTENCE_END.finditer(text, start + PARAGRAPH_LENGTH, limit):
        count = text[start : found.end()].count
        if not any(count(mark) % 2 for mark in ("`", "*", "**")) and count("[") == count("]"):
            return found.end()
    between_words = _WORD_END.search(text, limit, end)
    return between_words.end() if between_words else None
