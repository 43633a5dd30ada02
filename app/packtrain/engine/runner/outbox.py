"""Sends a fast reply's tokens a few at a time, since each write wakes the gate and slows the next token."""

import contextlib
import time
from collections.abc import Callable, Iterator

from packtrain.protocol.framing import Message
from packtrain.protocol.runner import Token

# One of the window's frames. Slower replies, and every reply's first token, are sent at once.
LONGEST_HOLD_S = 0.05


class Outbox:
    """A reply's events that are not sent yet."""

    def __init__(self, send: Callable[..., object], clock: Callable[[], float] = time.perf_counter) -> None:
        self._send = send
        self._clock = clock
        self._held: list[Message] = []
        self._sent_at = self._last_token_at = -float("inf")

    def put(self, message: Message) -> None:
        now = self._clock()
        self._held.append(message)
        next_due = now + (now - self._last_token_at)
        self._last_token_at = now if isinstance(message, Token) else -float("inf")
        if not isinstance(message, Token) or next_due - self._sent_at > LONGEST_HOLD_S:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._send(*self._held)
            self._held, self._sent_at = [], self._clock()


class Post:
    """Sends the messages of all replies, for one thread."""

    def __init__(self, send: Callable[..., object]) -> None:
        self._send = send
        self._held: list[Message] | None = None

    def send(self, message: Message) -> None:
        if self._held is None:
            self._send(message)
        else:
            self._held.append(message)

    @contextlib.contextmanager
    def in_one_write(self) -> Iterator[None]:
        held: list[Message] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            if held:
                self._send(*held)
