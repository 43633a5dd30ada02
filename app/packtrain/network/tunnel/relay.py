"""The loop at both ends of a tunnel. It takes one request at a time, as an RPC server does."""

from collections.abc import Callable
from typing import Protocol

from packtrain.processes.channel import Readable, read_exactly
from packtrain.protocol import rpc
from packtrain.protocol.rpc import RpcCommand
from packtrain.units import MB

PIECE = 1 * MB


class Writable(Protocol):
    """Where requests go. It may hold them back until `flush`."""

    def write(self, data: bytes, /) -> object: ...
    def flush(self) -> None: ...


class Relay:
    """Passes allowed requests on, and their replies back. It holds a piece of a body at a time."""

    def __init__(
        self,
        requests: Readable,
        onward: Writable,
        replies: Readable,
        answer: Callable[[bytes], object],
        on_round_trip: Callable[[], object] = lambda: None,
    ) -> None:
        self.requests = requests
        self.onward = onward
        self.replies = replies
        self.answer = answer
        # The one that is being passed on.
        self.command: RpcCommand | None = None
        self._on_round_trip = on_round_trip

    def run(self, handlers: dict[RpcCommand, Callable[[int], None]]) -> None:
        """Relays until the requests end. A handler takes over a command, given the size of its body."""
        while len(header := self.requests.read(rpc.REQUEST.size)) == rpc.REQUEST.size:
            command, size = rpc.parse_request(header, with_tickets=RpcCommand.FETCH in handlers)
            self.command = command
            if handler := handlers.get(command):
                handler(size)
                continue
            self.onward.write(header)
            self.pass_body(size)
            # Other requests wait to be joined with the next, as nobody can tell until a reply is due.
            if command in rpc.ANSWERED:
                self.pass_reply()
            elif command in rpc.STARTS_WORK:
                self.onward.flush()

    def pass_body(self, size: int) -> None:
        while size:
            piece = read_exactly(self.requests, min(size, PIECE))
            self.onward.write(piece)
            size -= len(piece)

    def pass_reply(self) -> None:
        self.onward.flush()
        self._on_round_trip()
        header = read_exactly(self.replies, rpc.REPLY.size)
        (size,) = rpc.REPLY.unpack(header)
        while header or size:
            piece = read_exactly(self.replies, min(size, PIECE))
            self.answer(header + piece)
            header, size = b"", size - len(piece)
