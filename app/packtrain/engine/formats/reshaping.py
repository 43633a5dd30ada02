"""Rewrites a conversation for a template that cannot take it as it is."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from packtrain.protocol.runner import ChatMessage, Tool

_HOW_TO_CALL = """You can call these tools, which are described in JSON:
{tools}

To call one, write this, and its result will follow in the next message:
{example}
If no tool is needed, answer as usual."""


def described(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}


def call_as_text(name: str, arguments: str) -> str:
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def with_calls_as_text(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Writes calls and results into ordinary messages, for a template that has none."""
    plain = []
    for each in messages:
        if each.role == "tool":
            plain.append(ChatMessage("user", f"<tool_response>\n{each.content}\n</tool_response>"))
        else:
            calls = [call_as_text(call.name, call.arguments) for call in each.calls]
            plain.append(replace(each, content="\n".join(filter(None, (each.content, *calls))), calls=()))
    return plain


def with_tools_as_text(
    messages: Sequence[ChatMessage], tools: Sequence[Tool], example: str
) -> list[ChatMessage]:
    """Describes the tools in the system message, for a template that does not."""
    listed = "\n".join(json.dumps(described(each), ensure_ascii=False) for each in tools)
    start = int(messages[0].role == "system")
    rules = ChatMessage("system", _HOW_TO_CALL.format(tools=listed, example=example))
    return with_one_system([*messages[:start], rules, *messages[start:]])


def with_short_ids(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Mistral's templates insist on nine letters and digits. An id that is so already stays."""

    def short(call_id: str) -> str:
        is_short = len(call_id) == 9 and call_id.isalnum()
        return call_id if is_short else hashlib.sha256(call_id.encode()).hexdigest()[:9]

    return [
        replace(
            each,
            calls=tuple(replace(call, id=short(call.id)) for call in each.calls),
            call_id=short(each.call_id),
        )
        for each in messages
    ]


def with_one_system(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Joins the system messages at the start."""
    count = next((index for index, each in enumerate(messages) if each.role != "system"), len(messages))
    joined = [ChatMessage("system", "\n\n".join(each.content for each in messages[:count]))] if count else []
    return [*joined, *messages[count:]]


def without_system(messages: Sequence[ChatMessage]) -> Sequence[ChatMessage]:
    """A system message at the start becomes part of the next."""
    if messages[0].role != "system":
        return messages
    system, first, *rest = messages if len(messages) > 1 else (*messages, ChatMessage("user", ""))
    return [replace(first, content=f"{system.content}\n\n{first.content}"), *rest]


def in_strict_turns(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """The user starts and the two alternate, with one call at a time and no later system message."""
    results = _results_by_call(messages)
    start = int(messages[0].role == "system")
    turns = list(messages[:start])
    if [each.role for each in messages[start : start + 1]] != ["user"]:
        turns.append(ChatMessage("user", ""))
    for position, each in enumerate(messages[start:], start):
        if each.calls:
            for index, call in enumerate(each.calls):
                turns.append(replace(ChatMessage("assistant", "") if index else each, calls=(call,)))
                turns += filter(None, [results[position, index]])
        elif each.role != "tool":
            turns.append(replace(each, role="user") if each.role == "system" else each)
    return _with_runs_joined(turns)


def with_turns_ended(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Mistral's templates let the user speak only after the assistant's words, not after a call or result."""
    ended = list(messages[:1])
    for before, each in itertools.pairwise(messages):
        if each.role == "user" and (before.calls or before.role == "tool"):
            ended.append(ChatMessage("assistant", "OK."))
        ended.append(each)
    return ended


def _results_by_call(messages: Sequence[ChatMessage]) -> dict[tuple[int, int], ChatMessage | None]:
    """By a call's message and its place there. Some agents use the same ids in every turn, or call."""
    following: defaultdict[str, list[ChatMessage]] = defaultdict(list)
    results: dict[tuple[int, int], ChatMessage | None] = {}
    for position, each in reversed(list(enumerate(messages))):
        if each.role == "tool":
            following[each.call_id].append(each)
        for index, call in enumerate(each.calls):
            results[position, index] = following[call.id].pop() if following[call.id] else None
    return results


def _with_runs_joined(turns: list[ChatMessage]) -> list[ChatMessage]:
    """Texts in a row from one speaker become one message."""
    joined: list[ChatMessage] = []
    for (role, has_calls), group in itertools.groupby(turns, lambda each: (each.role, bool(each.calls))):
        run = list(group)
        if has_calls or role == "tool" or len(run) == 1:
            joined += run
        else:
            joined.append(ChatMessage(role, "\n\n".join(each.content for each in run)))
    return joined
