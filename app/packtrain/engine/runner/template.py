"""A model's chat template, in whichever shape it wants its messages."""

import contextlib
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from packtrain.engine.native import bindings  # noqa: F401  before llama_cpp, which it points at our engine

# isort: split
from llama_cpp.llama_chat_format import CHATML_CHAT_TEMPLATE, Jinja2ChatFormatter

from packtrain.chat_format.call_formats import CallFormat, format_in
from packtrain.chat_format.reshaping import (
    described,
    in_strict_turns,
    with_one_system,
    with_tools_as_text,
    without_system,
)
from packtrain.errors import PacktrainError
from packtrain.protocol.runner import ChatMessage, RejectedError, Tool, ToolCall

_SAMPLE = (
    ChatMessage("system", "Sample rules"),
    ChatMessage("user", "Sample question"),
    ChatMessage("assistant", "Sample answer"),
    ChatMessage("user", "Sample follow-up"),
)
_SAMPLE_TOOL = Tool(
    "sample_tool",
    "Sample purpose",
    '{"type": "object", "properties": {"topic": {"type": "string", "description": "Any"}}, "required": []}',
)
_SAMPLE_CALL = (
    ChatMessage("user", "Sample question"),
    ChatMessage("assistant", "", (ToolCall("sample", _SAMPLE_TOOL.name, '{"topic": "mules"}'),)),
    ChatMessage("tool", "Sample result", call_id="sample"),
)
# Some templates use these without asking whether they are there.
_BLANKS: dict[str, Any] = {"tools": [], "functions": "", "datetime": ""}

Protect = Callable[[str], str]


class Template:
    """Renders messages as a model's prompt. Making one raises if no ordinary conversation renders."""

    def __init__(self, source: str | None, bos: str = "", eos: str = "") -> None:
        self.source = source or CHATML_CHAT_TEMPLATE
        cause: object = "it leaves messages out"
        for shape in itertools.product((False, True), repeat=3):
            self._merges_system, self._wants_lists, self._wants_blanks = shape
            try:
                self._formatter = _compiled(self.source, bos, eos)
                text = self._render(_SAMPLE)
            except Exception as error:  # a template is a program, and may raise anything
                cause = error
                continue
            if all(each.content in text for each in _SAMPLE) and "'type': 'text'" not in text:
                return
        raise PacktrainError(f"The model's chat template failed ({cause})", "try another model")

    @property
    def has_reasoning_switch(self) -> bool:
        return self.render(_SAMPLE, reasoning=True) != self.render(_SAMPLE, reasoning=False)

    @functools.cached_property
    def own_call_format(self) -> CallFormat | None:
        """How it writes tool calls. None if it has no tools, or a way that we cannot read."""
        with contextlib.suppress(Exception):
            text = self._render(_SAMPLE_CALL, (_SAMPLE_TOOL,))
            if _SAMPLE_TOOL.description in text and _SAMPLE_CALL[-1].content in text:
                return format_in(text, _SAMPLE_TOOL.name, "topic")
        return None

    def render(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[Tool] = (),
        *,
        reasoning: bool = True,
        protect: Protect = str,
    ) -> str:
        """The prompt's text. Every text from the caller goes through `protect`."""
        messages = with_one_system(messages)
        if (tools or any(each.calls for each in messages)) and not self.own_call_format:
            messages, tools = with_one_system(with_tools_as_text(messages, tools)), ()
        # Some templates lose a system message, if one comes later or a tool has the last word.
        rules = [each.content for each in messages if each.role == "system"]
        is_usual = messages[-1].role != "tool" and all(each.role != "system" for each in messages[1:])
        for attempt in (messages, in_strict_turns(messages)):
            with contextlib.suppress(Exception):
                text = self._render(attempt, tools, reasoning, protect)
                if is_usual or all(protect(each).strip() in text for each in rules):
                    return text
        try:
            return self._render(without_system(in_strict_turns(messages)), tools, reasoning, protect)
        except Exception as error:
            raise RejectedError(
                f"The model's chat template refused the messages ({error})",
                "try another model",
                "messages",
            ) from error

    def _render(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[Tool] = (),
        reasoning: bool = True,
        protect: Protect = str,
    ) -> str:
        if self._merges_system:
            messages = without_system(messages)
        names = {call.id: call.name for each in messages for call in each.calls}
        given: dict[str, Any] = {"messages": [self._shaped(each, names) for each in messages]}
        if tools:
            given["tools"] = [{"type": "function", "function": described(each)} for each in tools]
        given = (_BLANKS if self._wants_blanks else {}) | _protected(given, functools.cache(protect))
        return self._formatter(enable_thinking=reasoning, thinking=reasoning, **given).prompt

    def _shaped(self, message: ChatMessage, tool_names: dict[str, str]) -> dict[str, Any]:
        content = [{"type": "text", "text": message.content}] if self._wants_lists else message.content
        shaped: dict[str, Any] = {"role": message.role, "content": content}
        if message.reasoning or self._wants_blanks:
            shaped["reasoning_content"] = message.reasoning
        if message.calls:
            shaped["tool_calls"] = [
                {
                    "id": _short_id(each.id),
                    "type": "function",
                    "function": {"name": each.name, "arguments": json.loads(each.arguments)},
                }
                for each in message.calls
            ]
        if message.role == "tool":
            shaped |= {"tool_call_id": _short_id(message.call_id), "name": tool_names[message.call_id]}
        return shaped


def _short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters and digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _protected(value: Any, protect: Protect) -> Any:
    if isinstance(value, dict):
        return {protect(key): _protected(each, protect) for key, each in value.items()}
    if isinstance(value, list):
        return [_protected(each, protect) for each in value]
    return protect(value) if isinstance(value, str) else value


@functools.lru_cache(maxsize=1)
def _compiled(source: str, bos: str, eos: str) -> Jinja2ChatFormatter:
    return Jinja2ChatFormatter(source, eos, bos)
