"""One load's access to a model's chunks: from the library, from the store, or else across the network."""

import asyncio
import contextlib
import threading
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Generator, Iterable, Sequence

from packtrain.errors import PacktrainError, ProtocolError
from packtrain.models.library import Library
from packtrain.processes.channel import SocketChannel, read_exactly
from packtrain.protocol.content import Manifest, Want
from packtrain.storage.chunk_files import ChunkFiles, map_chunks
from packtrain.storage.file_state import file_id, stamp_of
from packtrain.store.replica import Replica
from packtrain.store.store import Store

# Chunks asked for ahead. It keeps a gigabit link full at a round trip of 60 ms.
WINDOW = 8
# Neighbouring tensors share a chunk.
RECENT_CHUNKS = 4


class ChunkReceiver:
    """Gives one load a model's chunks, each just verified, fetching what is not here. For any thread."""

    def __init__(
        self,
        manifest: Manifest,
        store: Store,
        replica: Replica | None,
        own: ChunkFiles | None,
        own_file_id: str = "",
    ) -> None:
        self.manifest = manifest
        # Of the library's copy, while that is what is used. It is from before any of that was verified.
        self.own_file_id = own_file_id
        self.received_bytes = 0
        self.receiving_s = 0.0
        self._store = store
        self._replica = replica
        self._own = own
        self._has_room = replica is not None
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()
        self._awaited: dict[int, bytes | None] = {}
        self._recent: OrderedDict[int, bytes] = OrderedDict()
        self._failure: Exception | None = None
        self._link: SocketChannel | None = None

    def read(self, index: int) -> bytes:
        """One chunk, for one thread at a time. Waits for the network if it must."""
        self._check_indices([index])
        data = (
            self._recent.pop(index, None)
            or self._read_own(index)
            or self._read_stored(index)
            or self._fetch(index)
        )
        self._recent[index] = data
        if len(self._recent) > RECENT_CHUNKS:
            self._recent.popitem(last=False)
        return data

    def prefetch(self, indices: Sequence[int]) -> None:
        """Fills the store at the link's pace, as far as there is room. The rest is fetched as it is read."""
        self._check_indices(indices)
        if self._replica and not self._own:
            self._make_room(indices)
            with self._changed:
                self._queue += (each for each in indices if each in self._replica.promised)
                self._changed.notify_all()

    def check_whole(self) -> Generator[float, None, tuple[str, ...] | None]:
        """Verifies what is here, to run the model. Gives the paths that will have all, if it fits."""
        every = range(self.manifest.chunks.count)
        if self._own:
            for done, is_good in enumerate(map_chunks(lambda n: bool(self._read_own(n)), every)):
                if not is_good:
                    break
                yield done / len(every)
            else:
                return self._own.paths
        if not self._replica or not self._make_room(every):
            return None
        for done, _ in enumerate(map_chunks(self._check_stored, every)):
            yield done / len(every)
        self._own, self.own_file_id = None, ""
        return self._replica.paths

    def missing(self, indices: Iterable[int]) -> list[int]:
        return [] if self._own else [each for each in indices if not self._is_stored(each)]

    def gather(self, indices: Sequence[int]) -> Generator[float, None, bool]:
        """After `check_whole`, brings these into the store. False if the disk gave out."""
        missing = self.missing(indices)
        self.prefetch(missing)
        # What an earlier attempt brought counts as done.
        for done, index in enumerate(missing, len(indices) - len(missing)):
            self._fetch(index, needs_data=False)
            if not self._is_stored(index):
                return False
            yield done / len(indices)
        return True

    def pull(self, link: SocketChannel) -> None:
        """Fetches chunks on the supply's own thread, until `close`. Readers hear of a failure."""
        self._link = link
        link.socket.settimeout(None)
        in_flight: deque[int] = deque()
        try:
            while (batch := self._next_batch(in_flight)) is not None:
                started = time.perf_counter()
                if batch:
                    link.send(Want(batch))
                    in_flight += batch
                self._receive(link, in_flight.popleft())
                self.receiving_s += time.perf_counter() - started
        except (OSError, PacktrainError) as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def close(self) -> None:
        self.fail(ConnectionAbortedError("the load has ended"))
        if self._link:
            self._link.interrupt()

    def _next_batch(self, in_flight: deque[int]) -> tuple[int, ...] | None:
        with self._changed:
            while not self._failure:
                batch: list[int] = []
                while self._queue and len(in_flight) + len(batch) < WINDOW:
                    index = self._queue.popleft()
                    is_needed = self._awaited.get(index, b"") is None or self._is_promised(index)
                    if is_needed and index not in in_flight and index not in batch:
                        batch.append(index)
                if batch or in_flight:
                    return tuple(batch)
                self._changed.wait()
        return None

    def _receive(self, link: SocketChannel, index: int) -> None:
        data = read_exactly(link.reader, self.manifest.chunks.span(index).size)
        if not self.manifest.verifies(index, data):
            raise PacktrainError(
                "The model's file has changed or is damaged", "load it again, or download it again"
            )
        self.received_bytes += len(data)
        if self._replica and index in self._replica.promised and not self._replica.write(index, data):
            # The disk is full after all.
            self._has_room = False
            self._replica.promised.clear()
        with self._changed:
            if index in self._awaited:
                self._awaited[index] = data
                self._changed.notify_all()

    def _fetch(self, index: int, needs_data: bool = True) -> bytes:
        if not self._is_stored(index) and not self._is_promised(index):
            self._make_room([index])
        with self._changed:
            # It may have arrived since the caller looked.
            if not needs_data and self._is_stored(index):
                return b""
            if data := self._read_stored(index):
                return data
            self._awaited[index] = None
            self._queue.appendleft(index)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._awaited[index] or self._failure)
            if data := self._awaited.pop(index):
                return data
        assert self._failure
        raise self._failure

    def _make_room(self, indices: Iterable[int]) -> bool:
        self._has_room = bool(
            self._has_room and self._replica and self._store.promise(self._replica, indices)
        )
        return self._has_room

    def _check_stored(self, index: int) -> None:
        """Takes what is good in the library's copy, so that only its damage is sent."""
        assert self._replica
        if not self._read_stored(index) and (data := self._read_own(index)):
            self._replica.write(index, data)

    def _read_own(self, index: int) -> bytes | None:
        with contextlib.suppress(OSError):
            if self._own and self.manifest.verifies(index, data := self._own.read(index)):
                return data
        return None

    def _read_stored(self, index: int) -> bytes | None:
        return self._replica.read(index) if self._replica else None

    def _is_stored(self, index: int) -> bool:
        return bool(self._replica and self._replica.holds(index))

    def _is_promised(self, index: int) -> bool:
        return bool(self._replica and index in self._replica.promised)

    def _check_indices(self, indices: Sequence[int]) -> None:
        if max(indices, default=0) >= self.manifest.chunks.count:
            raise ProtocolError("the model has no such chunk")


@contextlib.asynccontextmanager
async def open_receiver(
    library: Library, store: Store, manifest: Manifest, name: str
) -> AsyncIterator[ChunkReceiver]:
    own = await library.paths_with(manifest)
    own_file_id = file_id(stamp_of(own)) if own else ""
    with contextlib.ExitStack() as resources:
        files = resources.enter_context(ChunkFiles(own, manifest.chunks)) if own else None
        # Not cancellable, or the replica would stay pinned.
        pinning = asyncio.ensure_future(
            asyncio.to_thread(resources.enter_context, store.replica(manifest, name))
        )
        try:
            replica = await asyncio.shield(pinning)
        finally:
            await asyncio.wait([pinning])
        weights = ChunkReceiver(manifest, store, replica, files, own_file_id)
        resources.callback(weights.close)
        yield weights
