"""The sending side of a model's transfer. The other side asks for what it lacks."""

import time

from packtrain.errors import PacktrainError, ProtocolError
from packtrain.processes.channel import SocketChannel
from packtrain.protocol.content import Want
from packtrain.storage.chunk_files import ChunkFiles


class ChunkSender:
    """Sends the chunks of a model that another computer asks for."""

    def __init__(self, link: SocketChannel, files: ChunkFiles) -> None:
        self.sent_bytes = 0
        self.seconds = 0.0
        self._link = link
        self._files = files

    def serve(self) -> None:
        """Answers until the connection closes, which raises ConnectionError."""
        self._link.socket.settimeout(None)
        started = None
        while True:
            wanted = self._link.receive(Want).chunks
            started = started or time.perf_counter()
            for index in wanted:
                data = self._read(index)
                self._link.socket.sendall(data)
                self.sent_bytes += len(data)
            self.seconds = time.perf_counter() - started

    def _read(self, index: int) -> bytes:
        if index >= self._files.chunks.count:
            raise ProtocolError(f"the model has no chunk {index}")
        span = self._files.chunks.span(index)
        try:
            data = self._files.read_at(*span)
        except OSError as error:
            raise PacktrainError(
                f"Cannot read {self._files.paths[span.part]} ({error})", "check its drive"
            ) from error
        # If the file has shrunk, the other side finds that out from the hash.
        return data.ljust(span.size, b"\0")
