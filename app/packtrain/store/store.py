"""Replicas of the models that borrowers have sent: within a size limit, the least recently used going first.

The gate fills it. The window and commands may change it meanwhile; a lock file marks what is in use.
"""

import contextlib
import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import Struct

from packtrain.errors import PacktrainError
from packtrain.protocol.content import CHUNK, Manifest
from packtrain.storage.database import Database
from packtrain.storage.home import DISK_RESERVE, Home
from packtrain.storage.settings import change_settings, read_settings
from packtrain.storage.sparse import make_sparse_file
from packtrain.store.replica import HELD, NAME, Replica, check_keeps_holes
from packtrain.units import format_size

# It holds the format's version, and keeps our files apart from the user's in a folder that they choose.
FOLDER_NAME = "packtrain-store-1"

_CONTENT_ID = re.compile(r"[0-9a-f]{64}")


class StoredModel(Struct, frozen=True):
    """A replica as the owner sees it."""

    content_id: str
    name: str
    bytes: int
    # Seconds since the epoch.
    used_at: float
    in_use: bool


class StoreContents(Struct, frozen=True):
    """Where the store is, its limit, and what it holds."""

    folder: str
    limit_bytes: int
    # The most recently used first.
    models: tuple[StoredModel, ...]

    @property
    def bytes(self) -> int:
        return sum(each.bytes for each in self.models)


class Store:
    """The folder of replicas. Its methods touch the disk, so call them off the event loop."""

    def __init__(self, home: Home, database: Database) -> None:
        self._home = home
        self._database = database
        self._lock = threading.RLock()
        self._file_lock = FileLock(home.root / "store.lock", thread_local=False)
        # A move can take an hour. Loads go on without the store meanwhile.
        self._moving = home.root / "store-moving.lock"
        # For the next two. Letting go takes only this one, and so never waits for a long deletion.
        self._pins_lock = threading.Lock()
        self._open: dict[str, tuple[Replica, contextlib.ExitStack]] = {}
        self._users = Counter[str]()

    def contents(self) -> StoreContents:
        with self._alone():
            settings, folder = read_settings(self._database), self._folder()
            models = [self._describe(each) for each in folder.glob("*") if _CONTENT_ID.fullmatch(each.name)]
            models.sort(key=lambda each: -each.used_at)
            return StoreContents(str(folder.parent), settings.store_limit_bytes, tuple(models))

    def held(self, content_id: str) -> bytes:
        with contextlib.suppress(OSError):
            return (self._folder() / content_id / HELD).read_bytes()
        return b""

    def room(self, content_id: str | None) -> int:
        """The most of that model that could be kept, if all that is not in use made way."""
        if self._is_moving():
            return 0
        with self._alone():
            contents = self.contents()
            yielding = [each for each in contents.models if not each.in_use or each.content_id == content_id]
            return max(0, self._free(contents) + sum(each.bytes for each in yielding))

    @contextlib.contextmanager
    def replica(self, manifest: Manifest, name: str) -> Iterator[Replica | None]:
        """Opens a replica, and keeps it from eviction. None if the disk refuses, or during a move."""
        if self._is_moving():
            yield None
            return
        with self._alone(), self._pins_lock:
            with contextlib.suppress(OSError):
                if manifest.id not in self._open:
                    self._open[manifest.id] = self._pin(manifest, name)
            replica = self._open[manifest.id][0] if manifest.id in self._open else None
            self._users[manifest.id] += bool(replica)
        try:
            yield replica
        finally:
            with self._pins_lock:
                self._users[manifest.id] -= bool(replica)
                if replica and not self._users[manifest.id]:
                    self._open.pop(manifest.id)[1].close()

    def promise(self, replica: Replica, indices: Iterable[int]) -> bool:
        """Makes room for these chunks, or for the first so many. True if that is all of them."""
        with self._alone():
            wanted = [each for each in indices if not replica.holds(each) and each not in replica.promised]
            room = max(0, self._evict_until(len(wanted) * CHUNK)) // CHUNK
            replica.promised.update(wanted[:room])
            return room >= len(wanted)

    def set_limit(self, limit_bytes: int) -> None:
        with self._alone():
            self._change_settings(store_limit_bytes=limit_bytes)
            self._evict_until(0)

    def empty(self) -> None:
        """Deletes every replica that is not in use."""
        with self._alone():
            for model in self.contents().models:
                if not model.in_use:
                    self._delete(self._folder() / model.content_id)

    def move(self, parent: Path) -> None:
        """Moves the store to another folder. The old copy goes only once the new one is whole."""
        with self._alone(), FileLock(self._moving):
            contents, source, target = self.contents(), self._folder(), parent / FOLDER_NAME
            if target.resolve() == source.resolve():
                return
            if target.resolve().is_relative_to(source.resolve()):
                raise PacktrainError("The store cannot move into itself", "choose another folder")
            if busy := [each.name for each in contents.models if each.in_use]:
                raise PacktrainError(
                    f"{busy[0]} is in use from the store", "stop sharing first, then move it"
                )
            try:
                target.mkdir(mode=0o700, parents=True, exist_ok=True)
                check_keeps_holes(target)
                with _replicas_moved(source, target, contents):
                    self._change_settings(store_folder=str(parent))
            except OSError as error:
                raise PacktrainError(
                    f"Cannot move the store to {parent} ({error.strerror or error})", "choose another folder"
                ) from error
            shutil.rmtree(source, ignore_errors=True)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock, self._file_lock:
            yield

    def _change_settings(self, **changes: object) -> None:
        """Shrinking or moving the store is a way out of a full disk, so it must work on one."""
        self._database.reserve.spend_on(lambda: change_settings(self._database, **changes))

    def _is_moving(self) -> bool:
        # Looking takes the lock for a moment, which another who looks would take for a move.
        with FileLock(self._home.root / "store-looking.lock"):
            return _is_held(self._moving)

    def _folder(self) -> Path:
        return Path(read_settings(self._database).store_folder or self._home.root, FOLDER_NAME)

    def _pin(self, manifest: Manifest, name: str) -> tuple[Replica, contextlib.ExitStack]:
        # Not with its parents: a chosen drive that is unplugged must not be recreated on the system's.
        self._folder().mkdir(mode=0o700, exist_ok=True)
        folder = self._folder() / manifest.id
        with contextlib.ExitStack() as pinning:
            pinning.enter_context(FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False))
            pinning.callback(self._delete_if_empty, folder)
            replica = pinning.enter_context(Replica(folder, manifest, name))
            pinning.callback(_mark_used, folder)
            return replica, pinning.pop_all()

    def _describe(self, folder: Path) -> StoredModel:
        name, used_at = "", 0.0
        with contextlib.suppress(OSError):
            name = (folder / NAME).read_text(encoding="utf-8", errors="replace")
            used_at = (folder / NAME).stat().st_mtime
        in_use = _is_held(folder.with_suffix(".lock"))
        return StoredModel(folder.name, name, self.held(folder.name).count(1) * CHUNK, used_at, in_use)

    def _free(self, contents: StoreContents) -> int:
        """Less than nothing if the store is over its limit."""
        with self._pins_lock:
            promised = sum(len(replica.promised) for replica, _ in self._open.values()) * CHUNK
        try:
            disk = shutil.disk_usage(contents.folder).free - DISK_RESERVE
        except OSError:
            disk = 0
        return min(contents.limit_bytes - contents.bytes, disk) - promised

    def _evict_until(self, wanted: int) -> int:
        """Returns the bytes then free."""
        contents = self.contents()
        free = self._free(contents)
        for model in reversed(contents.models):
            if free < wanted and not model.in_use:
                self._delete(self._folder() / model.content_id)
                free += model.bytes
        return free

    def _delete_if_empty(self, folder: Path) -> None:
        if not any(self.held(folder.name)):
            shutil.rmtree(folder, ignore_errors=True)

    def _delete(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.with_suffix(".lock").unlink()


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def _mark_used(folder: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(folder / NAME)


@contextlib.contextmanager
def _replicas_moved(source: Path, target: Path, contents: StoreContents) -> Iterator[None]:
    """Undone if the block fails."""
    same_drive = source.exists() and source.stat().st_dev == target.stat().st_dev
    if not same_drive and shutil.disk_usage(target).free < contents.bytes:
        raise OSError(f"it needs {format_size(contents.bytes)} free")
    with contextlib.ExitStack() as on_failure:
        for model in contents.models:
            old, new = source / model.content_id, target / model.content_id
            shutil.rmtree(new, ignore_errors=True)
            if same_drive:
                old.rename(new)
                on_failure.callback(new.rename, old)
            else:
                new.mkdir()
                on_failure.callback(shutil.rmtree, new, ignore_errors=True)
                for file in old.iterdir():
                    _copy_sparse(file, new / file.name)
        yield
        on_failure.pop_all()


def _copy_sparse(source: Path, target: Path) -> None:
    make_sparse_file(target, source.stat().st_size)
    hole = bytes(CHUNK)
    with source.open("rb") as reading, target.open("r+b") as writing:
        while data := reading.read(CHUNK):
            if data == hole:
                writing.seek(CHUNK, os.SEEK_CUR)
            else:
                writing.write(data)
    shutil.copystat(source, target)
