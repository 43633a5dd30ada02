"""The one queue of a model's requests."""

import threading
from collections import deque
from collections.abc import Callable

from packtrain.protocol.runner import STOPPED, Queued, ReplyPart, Request


class RequestQueue:
    """The requests that wait for the model.

    Scopes take turns, so that one's backlog holds up nobody else. Each one's requests keep their order. One
    thread adds and stops requests, and another serves them.
    """

    def __init__(self, send: Callable[[ReplyPart], object]) -> None:
        self._send = send
        self._changed = threading.Condition()
        # By scope, in the order that they will be served.
        self._lines: dict[str, deque[Request]] = {}
        self._served: Request | None = None
        self._stop = threading.Event()

    def add(self, request: Request) -> None:
        with self._changed:
            served = [self._served.scope] if self._served and not self._stop.is_set() else []
            if {*served, *self._lines} - {request.scope}:
                self._send(ReplyPart(request.id, (Queued(),)))
            self._lines.setdefault(request.scope, deque()).append(request)
            self._changed.notify()

    def stop(self, request_id: str) -> None:
        """Stops a request, or gives up its place. One that has ended already is passed over."""
        with self._changed:
            if self._served and self._served.id == request_id:
                self._stop.set()
            for request in [each for line in self._lines.values() for each in line if each.id == request_id]:
                self._remove(request)
                self._send(ReplyPart(request_id, (STOPPED,)))

    def next(self) -> tuple[Request, threading.Event]:
        """Ends the last request's turn, and waits for another. Gives it with the event that its Stop sets."""
        with self._changed:
            if self._served and (scope := self._served.scope) in self._lines:
                self._lines[scope] = self._lines.pop(scope)
            self._served = None
            self._changed.wait_for(lambda: self._lines)
            self._served, self._stop = next(iter(self._lines.values()))[0], threading.Event()
            self._remove(self._served)
            return self._served, self._stop

    def _remove(self, request: Request) -> None:
        self._lines[request.scope].remove(request)
        if not self._lines[request.scope]:
            del self._lines[request.scope]
