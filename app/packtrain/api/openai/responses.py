"""Replies in OpenAI's shapes, whole and as the chunks of a stream."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from packtrain.node.loading.model_state import ModelStatus, Ready
from packtrain.protocol.runner import Piece, ToolCall, text_of

Json = dict[str, Any]

_TEXT_FIELDS = {"reasoning": "reasoning_content", "answer": "content"}


class ResponseBuilder(ABC):
    """Turns one reply's pieces into JSON, whole or as the chunks of a stream."""

    ID_PREFIX: str
    WHOLE: str
    CHUNK: str
    PROMPT_FIELD: str

    def __init__(self) -> None:
        self._head = {"id": self.ID_PREFIX + secrets.token_hex(12), "created": int(time.time())}

    def name_model(self, name: str) -> None:
        self._head["model"] = name

    def whole(self, pieces: list[Piece], finish_reason: str, usage: Json) -> Json:
        choice = _choice(self._whole_choice(pieces), finish_reason)
        return self._head | {"object": self.WHOLE, "choices": [choice], "usage": usage}

    def chunks(self, pieces: list[Piece]) -> list[Json]:
        return [self._chunk([_choice(each, None)]) for each in self._growth(pieces)]

    def last_chunk(self, finish_reason: str) -> Json:
        return self._chunk([_choice(self._no_growth(), finish_reason)])

    def usage_chunk(self, usage: Json) -> Json:
        return self._chunk([]) | {"usage": usage}

    def _chunk(self, choices: list[Json]) -> Json:
        return self._head | {"object": self.CHUNK, "choices": choices}

    @abstractmethod
    def _whole_choice(self, pieces: list[Piece]) -> Json: ...
    @abstractmethod
    def _growth(self, pieces: list[Piece]) -> Iterator[Json]: ...
    @abstractmethod
    def _no_growth(self) -> Json: ...


class CompletionBuilder(ResponseBuilder):
    """The response to /v1/completions."""

    ID_PREFIX, WHOLE, CHUNK, PROMPT_FIELD = "cmpl-", "text_completion", "text_completion", "prompt"

    def _whole_choice(self, pieces: list[Piece]) -> Json:
        return {"text": "".join(each.text for each in pieces)}

    def _growth(self, pieces: list[Piece]) -> Iterator[Json]:
        return ({"text": each.text} for each in pieces)

    def _no_growth(self) -> Json:
        return {"text": ""}


class ChatBuilder(ResponseBuilder):
    """The response to /v1/chat/completions."""

    ID_PREFIX, WHOLE, CHUNK, PROMPT_FIELD = (
        "chatcmpl-",
        "chat.completion",
        "chat.completion.chunk",
        "messages",
    )

    def __init__(self) -> None:
        super().__init__()
        self._has_begun = False
        self._call = -1

    def _whole_choice(self, pieces: list[Piece]) -> Json:
        calls = [_call(each) for each in calls_in(pieces)]
        content = text_of(pieces, "answer") or (None if calls else "")
        optional = {"reasoning_content": text_of(pieces, "reasoning"), "tool_calls": calls}
        message = {"content": content, "role": "assistant", "refusal": None}
        return {"message": message | {name: value for name, value in optional.items() if value}}

    def _growth(self, pieces: list[Piece]) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield {"delta": {"role": "assistant", "content": ""}}
        for each in pieces:
            if each.kind in _TEXT_FIELDS:
                yield {"delta": {_TEXT_FIELDS[each.kind]: each.text}}
            else:
                self._call += each.kind == "call"
                growth = (
                    _call(_begun(each)) if each.kind == "call" else {"function": {"arguments": each.text}}
                )
                yield {"delta": {"tool_calls": [{"index": self._call} | growth]}}

    def _no_growth(self) -> Json:
        return {"delta": {}}


def listed_model(name: str, status: ModelStatus | None) -> Json:
    """`context_length` is what a request may use. That is known only of a model that has been planned."""
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "packtrain", "loaded": False}
    if status:
        entry["context_length"] = status.longest_context
    if status and isinstance(status.state, Ready):
        entry |= {"loaded": True, "loaded_context_length": status.state.model.plan.options.context_length}
    return entry


def _choice(content: Json, finish_reason: str | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def calls_in(pieces: list[Piece]) -> list[ToolCall]:
    calls: list[tuple[Piece, list[str]]] = []
    for each in pieces:
        if each.kind == "call":
            calls.append((each, []))
        elif each.kind == "arguments":
            calls[-1][1].append(each.text)
    return [_begun(start, "".join(arguments)) for start, arguments in calls]


def _begun(start: Piece, arguments: str = "") -> ToolCall:
    return ToolCall(start.call_id or f"call_{secrets.token_hex(12)}", start.text, arguments)


def _call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
