"""A model's files, read and written a chunk at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

import psutil

from packtrain.protocol.content import Chunking

T = TypeVar("T")

_CHUNKS_A_TASK = 16
_MAX_THREADS = 8


class ChunkFiles:
    """A model's open files. Any thread may use them."""

    def __init__(self, paths: Sequence[str | Path], chunks: Chunking, *, writable: bool = False) -> None:
        self.paths = tuple(map(str, paths))
        self.chunks = chunks
        self._lock = threading.Lock()
        with contextlib.ExitStack() as opening:
            mode = "r+b" if writable else "rb"
            self._files = [opening.enter_context(Path(each).open(mode, buffering=0)) for each in paths]
            self._closing = opening.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closing.close()

    def read(self, index: int) -> bytes:
        return self.read_at(*self.chunks.span(index))

    def read_at(self, part: int, offset: int, size: int) -> bytes:
        with self._lock:
            self._check_open()
            self._files[part].seek(offset)
            data: bytes = self._files[part].read(size)
            return data

    def write(self, index: int, data: bytes) -> None:
        part, offset, _ = self.chunks.span(index)
        with self._lock:
            self._check_open()
            self._files[part].seek(offset)
            if self._files[part].write(data) != len(data):
                raise OSError("the disk is full")

    def _check_open(self) -> None:
        if self._files[0].closed:
            raise OSError("the model's files are closed")


def map_chunks(work: Callable[[int], T], indices: Iterable[int]) -> Iterator[T]:
    """Does the work for each chunk, on several cores, and yields in order. Closing the iterator stops it."""
    indices = list(indices)
    batches = [indices[start : start + _CHUNKS_A_TASK] for start in range(0, len(indices), _CHUNKS_A_TASK)]
    with ThreadPoolExecutor(min(psutil.cpu_count(logical=False) or 1, _MAX_THREADS)) as pool:
        for results in pool.map(lambda batch: list(map(work, batch)), batches):
            yield from results
