"""Calls Packtrain's HTTP API or llama-server's as a program does, and times what arrives."""

import contextlib
import http.client
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.benchmarks.stock import TIMEOUT_S
from tests.support.lab import Host


def message(role, content):
    return {"role": role, "content": content}


class Answer(NamedTuple):
    """A streamed reply. `times` are those of its pieces, in seconds from the request."""

    message: dict
    times: list[float]
    tokens: int
    prompt_tokens: int
    cached_tokens: int

    @property
    def first_token_s(self):
        return self.times[0]

    @property
    def tokens_per_s(self):
        return (self.tokens - 1) / (self.times[-1] - self.times[0])

    @property
    def longest_gap_s(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.times))


class Api(NamedTuple):
    """A server, called from its own host."""

    host: Host
    port: int
    # Of llama-server, whose callers may choose.
    slot: int | None = None

    def ask(self, messages, tokens, on_piece=lambda: None):
        """A greedy reply of at most so many tokens."""
        request = {
            "messages": messages,
            "temperature": 0,
            "max_tokens": tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if self.slot is not None:
            request["id_slot"] = self.slot
        return self.host.call(_stream, self.port, request, on_piece)

    def ask_together(self, conversations, tokens):
        """The tokens of all replies, for each second from the first request to the last token."""
        with ThreadPoolExecutor(len(conversations)) as callers:
            started = time.perf_counter()
            written = sum(callers.map(lambda each: self.ask(each, tokens).tokens, conversations))
            return written / (time.perf_counter() - started)


def _stream(port, request, on_piece):
    reply, times, usage = message("assistant", ""), [], None
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT_S)) as connection:
        started = time.perf_counter()
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(request).encode(), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        assert response.status == 200, response.read()
        for chunk in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            assert "error" not in chunk, chunk
            usage = chunk.get("usage") or usage
            delta = chunk["choices"][0]["delta"] if chunk["choices"] else {}
            for field in filter(delta.get, ("reasoning_content", "content")):
                times.append(time.perf_counter() - started)
                reply[field] = reply.get(field, "") + delta[field]
                on_piece()
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Answer(reply, times, usage["completion_tokens"], usage["prompt_tokens"], cached)
