"""A sparse copy of one model in the store."""

import contextlib
import tempfile
import threading
from pathlib import Path
from typing import Self

from packtrain.protocol.content import CHUNK, Manifest
from packtrain.storage.chunk_files import ChunkFiles
from packtrain.storage.sparse import make_sparse_file, resize

# A byte for each chunk, 1 once it was written. It is only a hint, since every read is verified.
HELD = "held"
NAME = "name"
_TRIAL_BYTES = 4 * CHUNK


class Replica:
    """The chunks of one model that the store holds, for any thread. Opening it may raise OSError."""

    def __init__(self, folder: Path, manifest: Manifest, name: str) -> None:
        self.manifest = manifest
        # Chunks that the store has made room for.
        self.promised: set[int] = set()
        self._lock = threading.Lock()
        folder.mkdir(exist_ok=True)
        (folder / NAME).write_text(name, encoding="utf-8")
        count = len(manifest.sizes)
        # The engine finds a split model's other parts by such names.
        self.paths = tuple(str(folder / f"model-{part + 1:05}-of-{count:05}.gguf") for part in range(count))
        for path, size in zip(self.paths, manifest.sizes, strict=True):
            make_sparse_file(Path(path), size)
        make_sparse_file(folder / HELD, manifest.chunks.count)
        with contextlib.ExitStack() as opening:
            self._files = opening.enter_context(ChunkFiles(self.paths, manifest.chunks, writable=True))
            self._held_file = opening.enter_context((folder / HELD).open("r+b", buffering=0))
            self._held = bytearray(self._held_file.read())
            self._closing = opening.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closing.close()

    def holds(self, index: int) -> bool:
        return self._held[index] == 1

    def read(self, index: int) -> bytes | None:
        """A chunk, or None if it is absent or damaged."""
        if not self.holds(index):
            return None
        with contextlib.suppress(OSError):
            if self.manifest.verifies(index, data := self._files.read(index)):
                return data
        self._mark(index, 0)
        # Its place on the disk is still its own.
        self.promised.add(index)
        return None

    def write(self, index: int, data: bytes) -> bool:
        """Keeps a chunk. False if there is no room for it."""
        if index in self.promised:
            with contextlib.suppress(OSError):
                self._files.write(index, data)
                self._mark(index, 1)
            self.promised.discard(index)
        return self.holds(index)

    def _mark(self, index: int, value: int) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            self._held[index] = value
            self._held_file.seek(index)
            self._held_file.write(bytes([value]))


def check_keeps_holes(folder: Path) -> None:
    """Raises on FAT and exFAT, where a replica would take its model's full size at once."""
    with tempfile.TemporaryFile(dir=folder) as file:
        if not resize(file, _TRIAL_BYTES):
            raise OSError("its drive cannot hold sparse files, as NTFS, APFS and ext4 can")
