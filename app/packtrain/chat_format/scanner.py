"""Reads text that is still arriving."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import regex

T = TypeVar("T")
# Yields whenever it needs more text.
Scan = Generator[None, None, T]
Take = Callable[[str], object]


class Scanner:
    """A position in a text that grows. Its methods yield when they need more."""

    def __init__(self) -> None:
        # What has arrived and is not read yet.
        self.text = ""
        self.is_whole = False

    def match(self, pattern: str) -> "Scan[regex.Match[str] | None]":
        """Reads what the pattern matches, if that is what comes next."""
        while (found := regex.match(pattern, self.text, partial=not self.is_whole)) and found.partial:
            yield
        if found:
            self.text = self.text[found.end() :]
        return found

    def until(self, marks: Sequence[str], take: Take) -> Scan[str]:
        """Passes text on as soon as it cannot be part of a mark. Returns the mark, or nothing at the end."""
        while True:
            text = self.text
            # The one that is complete first, so that it does not matter how the text is divided.
            if ends := [(text.find(mark) + len(mark), -len(mark), mark) for mark in marks if mark in text]:
                end, _, mark = min(ends)
                self.text = text[end:]
                take(text[: end - len(mark)])
                return mark
            safe = len(text) if self.is_whole else _start_of_any(marks, text)
            self.text = text[safe:]
            take(text[:safe])
            if self.is_whole:
                return ""
            yield

    def rest_of_object(self, take: Take) -> Scan[None]:
        """Reads up to and with the brace that closes the JSON object that we are in."""
        depth, in_string, is_escaped = 1, False, False
        while True:
            end = 0
            while depth and end < len(self.text):
                character, end = self.text[end], end + 1
                if is_escaped:
                    is_escaped = False
                elif in_string:
                    in_string, is_escaped = character != '"', character == "\\"
                else:
                    in_string, depth = character == '"', depth + (character == "{") - (character == "}")
            read, self.text = self.text[:end], self.text[end:]
            take(read)
            if not depth or self.is_whole:
                return
            yield


def _start_of_any(marks: Sequence[str], text: str) -> int:
    """Where the text ends in the beginning of a mark, or else its length."""
    starts = range(max(0, len(text) - max(map(len, marks), default=0)), len(text))
    return next((at for at in starts if any(mark.startswith(text[at:]) for mark in marks)), len(text))
