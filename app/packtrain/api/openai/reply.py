"""One request's reply, from its place in the queue to its last piece."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from packtrain.api.openai.requests import ApiRequest
from packtrain.errors import PacktrainError
from packtrain.node.events import RecoveryEnded
from packtrain.node.replies.serving import Serving
from packtrain.protocol.runner import STOPPED, Done, Piece, PromptInfo, ReplyEvent, Token


class ApiReply:
    """One request's reply, collected at the model's pace, so that a slow reader holds up nobody."""

    def __init__(self, request: ApiRequest) -> None:
        self.stop = asyncio.Event()
        self._request = request.generate
        self._pieces = [Piece("answer", request.echo)] if request.echo else []
        self._has_news = asyncio.Event()
        self._has_begun = self._has_ended = self._has_calls = False
        self._prompt_tokens = self._tokens = 0
        self._done = STOPPED
        self._failure: Exception | None = None

    async def write(
        self, serving: Serving, model: str, caller: str, on_model: Callable[[str], object] = lambda name: None
    ) -> None:
        """Has the model write the reply, and collects it for `batches`."""
        try:
            events = serving.generate(model, self._request, caller, self.stop, on_model)
            async with contextlib.aclosing(events):
                async for event in events:
                    self._take(event)
        except asyncio.CancelledError:
            self._failure = PacktrainError("The server is shutting down", "try again once it is back")
            raise
        except Exception as error:
            self._failure = error
        finally:
            self._has_ended = True
            self._has_news.set()

    async def batches(self) -> AsyncIterator[list[Piece]]:
        """Yields the new pieces. The first batch, maybe empty, comes once the request is accepted."""
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            pieces, self._pieces, is_last = self._pieces, [], self._has_ended
            if self._has_begun:
                yield pieces
            if is_last:
                break
        if self._failure:
            raise self._failure

    @property
    def finish_reason(self) -> str:
        if self._done.ending != "finished":
            return "length"
        return "tool_calls" if self._has_calls else "stop"

    @property
    def usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._tokens,
            "total_tokens": self._prompt_tokens + self._tokens,
            "prompt_tokens_details": {"cached_tokens": min(self._done.reused_tokens, self._prompt_tokens)},
        }

    def _take(self, message: ReplyEvent | RecoveryEnded) -> None:
        if isinstance(message, PromptInfo) and not self._has_begun:
            self._has_begun, self._prompt_tokens = True, message.prompt_tokens
        elif isinstance(message, Token):
            self._tokens += 1
            self._add(message.pieces)
        elif isinstance(message, Done):
            self._done = message
            self._add(message.held_back)
        self._has_news.set()

    def _add(self, pieces: tuple[Piece, ...]) -> None:
        for each in pieces:
            self._has_calls |= each.kind == "call"
            # Arguments of no call can come only from a faulty computer.
            if each.kind != "arguments" or self._has_calls:
                self._pieces.append(each)
