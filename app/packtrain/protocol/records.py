"""How requests travel inside a tunnel: joined into records, which are compressed when that helps."""

import struct
from collections.abc import Callable
from enum import IntEnum

import zstandard

from packtrain.errors import ProtocolError
from packtrain.units import KB, MB

HEADER = struct.Struct("<BI")
REFERENCE = struct.Struct("<III")  # chunk, start within it, size
FULL_RECORD = 256 * KB
MAX_RECORD = 2 * MB


class RecordKind(IntEnum):
    """What a record holds."""

    UNCOMPRESSED = 0
    COMPRESSED = 1
    # Stands for bytes of the model, which the far end has or can fetch.
    WEIGHTS = 2


class RecordWriter:
    """Joins requests into records. It takes at most a megabyte in one write."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send
        self._pending = bytearray()
        # Negative levels find repeats, as in graphs and masks, and pass over noise at memory speed.
        self._compressor = zstandard.ZstdCompressor(level=-1)

    def write(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= FULL_RECORD:
            self.flush()

    def write_reference(self, chunk: int, start: int, size: int) -> None:
        self._send(
            self._take_pending()
            + HEADER.pack(RecordKind.WEIGHTS, REFERENCE.size)
            + REFERENCE.pack(chunk, start, size)
        )

    def flush(self) -> None:
        if self._pending:
            self._send(self._take_pending())

    def _take_pending(self) -> bytes:
        uncompressed, self._pending = self._pending, bytearray()
        if not uncompressed:
            return b""
        compressed = self._compressor.compress(uncompressed)
        if len(compressed) < len(uncompressed):
            return HEADER.pack(RecordKind.COMPRESSED, len(compressed)) + compressed
        return HEADER.pack(RecordKind.UNCOMPRESSED, len(uncompressed)) + uncompressed


def as_records(data: bytes) -> bytes:
    """Without compression, which gains nothing on a layer's results."""
    pieces = (data[start : start + MAX_RECORD] for start in range(0, len(data), MAX_RECORD))
    return b"".join(
        part for each in pieces for part in (HEADER.pack(RecordKind.UNCOMPRESSED, len(each)), each)
    )


class RecordReader:
    """Gives back the bytes that were written. `receive` returns exactly as many as asked for, or raises."""

    def __init__(self, receive: Callable[[int], bytes], weights: Callable[[int, int, int], bytes]) -> None:
        self._receive = receive
        self._weights = weights
        self._record = b""
        self._position = 0
        self._decompressor = zstandard.ZstdDecompressor()

    def read(self, size: int) -> bytes:
        pieces = []
        while size:
            if self._position == len(self._record):
                self._record, self._position = self._next_record(), 0
            piece = self._record[self._position : self._position + size]
            self._position += len(piece)
            size -= len(piece)
            pieces.append(piece)
        return b"".join(pieces)

    def _next_record(self) -> bytes:
        kind, length = HEADER.unpack(self._receive(HEADER.size))
        if length > MAX_RECORD:
            raise ProtocolError(f"a record of {length} bytes is over the limit")
        body = self._receive(length)
        if kind == RecordKind.UNCOMPRESSED:
            return body
        if kind == RecordKind.COMPRESSED:
            return self._decompress(body)
        if kind == RecordKind.WEIGHTS and length == REFERENCE.size:
            return self._weights(*REFERENCE.unpack(body))
        raise ProtocolError(f"unknown record kind {kind}")

    def _decompress(self, body: bytes) -> bytes:
        try:
            if not 0 < zstandard.frame_content_size(body) <= MAX_RECORD:
                raise ProtocolError("a compressed record is over the limit")
            return self._decompressor.decompress(body)
        except zstandard.ZstdError as error:
            raise ProtocolError(f"damaged record: {error}") from error
