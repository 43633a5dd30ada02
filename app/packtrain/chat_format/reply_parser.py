"""Divides a reply, as it arrives, into reasoning, answer and tool calls, and finds its stop strings."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

import msgspec
import regex

from packtrain.chat_format.call_formats import END_TAG, LLAMA_MARK, MISTRAL_MARK, TAG
from packtrain.chat_format.reasoning import ANSWER_MARKS, MARKS
from packtrain.chat_format.scanner import Scan, Scanner
from packtrain.chat_format.schemas import is_text, properties_of, types_of
from packtrain.protocol.runner import Piece, PieceKind, Tools

_FUNCTION = "<function="
_NAME = r"(?P<name>[\w.:/-]+)"
_JSON_START = r'\s*\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"NAME"\s*'
_JSON_ARGUMENTS = r',\s*"(?:arguments|parameters)"\s*:\s*\{'
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


class ReplyParser:
    """Turns a reply's text into Pieces. Stop strings count only in the answer. A completion is all answer."""

    def __init__(
        self, stops: Sequence[str] = (), tools: Tools | None = None, *, is_chat: bool = True
    ) -> None:
        # A stop string came, or the one call that was allowed.
        self.is_over = False
        self.calls = 0
        self._stops = stops
        self._tools = tools
        self._scanner = Scanner()
        self._pieces: list[Piece] = []
        # White space that is dropped unless more of its kind of text follows.
        self._blank = ""
        self._reading = self._chat() if is_chat else self._scanner.until(stops, self._answer)

    def feed(self, text: str) -> list[Piece]:
        self._scanner.text += text
        if not self.is_over:
            try:
                next(self._reading)
            except StopIteration:
                self.is_over = True
        pieces, self._pieces = self._pieces, []
        return pieces

    def end(self) -> list[Piece]:
        """Ends the reply, and returns what was held back."""
        self._scanner.is_whole = True
        return self.feed("")

    def _chat(self) -> Scan[object]:
        scanner = self._scanner
        if opened := (yield from scanner.match(rf"\s*({'|'.join(map(regex.escape, MARKS))})")):
            yield from scanner.match(r"\s*(?=\S)")
            yield from scanner.until([MARKS[opened[1]]], lambda text: self._add_trimmed("reasoning", text))
            self._blank = ""
            yield from scanner.match(r"\n*(?=[^\n])")
        marks = [*self._stops, *ANSWER_MARKS]
        if self._tools:
            marks += [TAG, END_TAG, LLAMA_MARK, MISTRAL_MARK, _FUNCTION]
            yield from self._unmarked_calls()
        while self._may_call() and (mark := (yield from scanner.until(marks, self._answer))):
            if mark in self._stops:
                break
            before = self.calls
            if mark not in ANSWER_MARKS:
                yield from self._calls_after(mark)
                if self.calls == before and not (mark == END_TAG and before):
                    self._answer(mark)
        if not self.calls:
            self._add("answer", self._blank)
        return None

    def _may_call(self) -> bool:
        return not (self._tools and self.calls and not self._tools.parallel)

    def _unmarked_calls(self) -> Scan[None]:
        """Llama's. Only the name of a tool on offer tells them from an answer in JSON."""
        assert self._tools
        names = "|".join(regex.escape(each.name) for each in self._tools.offered)
        start = _JSON_START.replace("NAME", f"(?P<name>{names})") + _JSON_ARGUMENTS
        while self._may_call() and (found := (yield from self._scanner.match(f"[;,]?{start}"))):
            yield from self._json_arguments(found["name"])
            yield from self._scanner.rest_of_object(len)

    def _calls_after(self, mark: str) -> Scan[None]:
        scanner = self._scanner
        if mark == _FUNCTION or (mark == TAG and (yield from scanner.match(rf"\s*{_FUNCTION}(?={_NAME}>)"))):
            if found := (yield from scanner.match(f"{_NAME}>")):
                yield from self._function(found["name"])
        elif mark == TAG:
            yield from self._json_call()
        elif mark == LLAMA_MARK:
            yield from self._unmarked_calls()
        elif mark == MISTRAL_MARK:
            if found := (yield from scanner.match(rf"\s*{_NAME}(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?\s*\{{")):
                yield from self._json_arguments(found["name"])
                return
            while self._may_call() and (yield from scanner.match(r"\s*[\[,](?=\s*\{)")):
                yield from self._json_call()
            yield from scanner.match(r"\s*\]")

    def _json_call(self) -> Scan[None]:
        scanner = self._scanner
        if found := (yield from scanner.match(_JSON_START.replace("NAME", _NAME) + _JSON_ARGUMENTS)):
            yield from self._json_arguments(found["name"])
            yield from scanner.rest_of_object(len)
        elif found := (yield from scanner.match(r"\s*\{")):
            # In any other order, it has to be whole first.
            parts = [found[0]]
            yield from scanner.rest_of_object(parts.append)
            match _parsed("".join(parts), None):
                case {"name": str(name), **rest}:
                    arguments = rest.get("arguments", rest.get("parameters", {}))
                    self._begin_call(name)
                    self._add("arguments", arguments if isinstance(arguments, str) else _json(arguments))
                case _:
                    scanner.text = "".join(parts) + scanner.text

    def _json_arguments(self, name: str) -> Scan[None]:
        self._begin_call(name)
        self._add("arguments", "{")
        yield from self._scanner.rest_of_object(lambda text: self._add("arguments", text))

    def _function(self, name: str) -> Scan[None]:
        """Qwen's has a tag for each parameter, and Llama's has JSON."""
        scanner = self._scanner
        if (yield from scanner.match(r"\s*\{")):
            yield from self._json_arguments(name)
        else:
            assert self._tools
            schema = next((each.parameters for each in self._tools.offered if each.name == name), "{}")
            wanted, separator = properties_of(json.loads(schema)), ""
            self._begin_call(name)
            self._add("arguments", "{")
            while found := (yield from scanner.match(r"\s*<parameter=([^>]*)>(?:\n|(?=[^\n]))")):
                self._add("arguments", f"{separator}{_json(found[1])}: ")
                separator = ", "
                if not (yield from self._parameter(wanted.get(found[1], {}))):
                    return
            self._add("arguments", "}")
        yield from scanner.match(r"\s*</function>")

    def _parameter(self, schema: dict[str, Any]) -> Scan[bool]:
        """False if the reply broke off in it."""
        ends = ("\n</parameter>", "</parameter>")
        if set(map(str, types_of(schema))) == {"string"}:
            self._add("arguments", '"')
            end = yield from self._scanner.until(ends, lambda text: self._add("arguments", _json(text)[1:-1]))
            self._add("arguments", '"' if end else "")
        else:
            parts: list[str] = []
            end = yield from self._scanner.until(ends, parts.append)
            text = "".join(parts)
            value = _parsed(_PYTHON_WORDS.get(text.strip(), text), text)
            is_optional_text = is_text(schema) and set(map(str, types_of(schema))) == {"string", "null"}
            self._add("arguments", _json(text if is_optional_text and value is not None else value))
        return bool(end)

    def _begin_call(self, name: str) -> None:
        self.calls, self._blank = self.calls + 1, ""
        self._add("call", name)

    def _answer(self, text: str) -> None:
        if not self._tools:
            self._add("answer", text)
        # What is left at the very end is then a call that broke off.
        elif not (self._scanner.is_whole and (self.calls or self._tools.required)):
            self._add_trimmed("answer", text)

    def _add_trimmed(self, kind: PieceKind, text: str) -> None:
        text = self._blank + text
        self._blank = text[len(text.rstrip()) :]
        self._add(kind, text.rstrip())

    def _add(self, kind: PieceKind, text: str) -> None:
        if text:
            self._pieces.append(Piece(kind, text))


def _parsed(text: str, otherwise: object) -> Any:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return otherwise


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
