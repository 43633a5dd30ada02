"""Replies in OpenAI's shapes, whole and as the chunks of a stream."""

import itertools
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from packtrain.chat_format.reply_parser import Piece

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
        message: Json = {"role": "assistant", "refusal": None}
        for kind, run in itertools.groupby(pieces, lambda each: each.kind):
            texts = [each.text for each in run]
            if kind == "call":
                message.setdefault("tool_calls", []).extend(map(_new_call, texts))
            elif kind == "arguments":
                message["tool_calls"][-1]["function"]["arguments"] = "".join(texts)
            else:
                message[_TEXT_FIELDS[kind]] = message.get(_TEXT_FIELDS[kind], "") + "".join(texts)
        return {"message": {"content": None if "tool_calls" in message else ""} | message}

    def _growth(self, pieces: list[Piece]) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield {"delta": {"role": "assistant", "content": ""}}
        for kind, text in pieces:
            if kind in _TEXT_FIELDS:
                yield {"delta": {_TEXT_FIELDS[kind]: text}}
            else:
                self._call += kind == "call"
                growth = _new_call(text) if kind == "call" else {"function": {"arguments": text}}
                yield {"delta": {"tool_calls": [{"index": self._call} | growth]}}

    def _no_growth(self) -> Json:
        return {"delta": {}}


def listed_model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "packtrain"}


def _choice(content: Json, finish_reason: str | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _new_call(name: str) -> Json:
    return {
        "id": f"call_{secrets.token_hex(12)}",
        "type": "function",
        "function": {"name": name, "arguments": ""},
    }
