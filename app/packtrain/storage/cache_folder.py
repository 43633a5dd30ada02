"""The prompt cache's folder, as far as it can be kept with no key: its size, expiry and deletion.

    FOLDER / the owner or a borrower / key name / one for each parent / entry

Any number of processes use it at once. A file's modification time is when it was last used.
"""

import contextlib
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from packtrain.storage.home import DISK_RESERVE
from packtrain.units import KB

EXPIRY_DAYS = 7
EXPIRY_S = EXPIRY_DAYS * 24 * 3600
_OWN = "own"
# An empty file beside a deleted folder, which keeps a runner that has yet to hear of it from writing there.
_DELETED = ".deleted"
_DELETED_S = 3600
# The least that a file takes up.
_BLOCK_BYTES = 4 * KB


class _File(NamedTuple):
    used_at: float
    size: int
    path: Path


class CacheFolder:
    """The folder. What the disk refuses is left undone, as nothing depends on a cache."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._limit_file = path / "limit"
        self._emptied_file = path / "emptied"

    def of_key(self, key_name: str) -> Path:
        borrower, _, name = key_name.rpartition("/")
        return self.path / (borrower or _OWN) / name

    def used_bytes(self) -> tuple[int, int]:
        """The owner's, and all borrowers'."""
        held = {whose: sum(file.size for file in files) for whose, files in self._files().items()}
        return held.pop(_OWN, 0), sum(held.values())

    def borrowers(self) -> list[str]:
        """The tags of those that have a folder."""
        return [each.name for each in _list(self.path) if each.is_dir() and each.name != _OWN]

    def limit(self) -> int | None:
        """The latest that was announced."""
        try:
            return int(self._limit_file.read_bytes())
        except (OSError, ValueError):
            return None

    def announce_limit(self, limit_bytes: int) -> None:
        """Tells the runners, in whichever process, that were loaded with another."""
        if self.limit() != limit_bytes:
            with contextlib.suppress(OSError):
                self.path.mkdir(mode=0o700, exist_ok=True)
                self._limit_file.write_text(str(limit_bytes))

    def spare_bytes(self) -> int:
        """What the disk has beyond its reserve."""
        return shutil.disk_usage(self.path).free - DISK_RESERVE

    def trim(self, limit_bytes: int, wanted_bytes: int = 0) -> int:
        """Drops what has expired, then more until `wanted_bytes` fit. Returns the room that there is.

        Whoever holds the most loses what it used longest ago, so no borrower can crowd the others out.
        """
        self._finish_deletions()
        files = self._files()
        held = {whose: sum(file.size for file in each) for whose, each in files.items()}
        try:
            most = min(limit_bytes, sum(held.values()) + self.spare_bytes())
        except OSError:
            return 0
        oldest_kept = time.time() - EXPIRY_S
        for whose, each in files.items():
            while each and each[-1].used_at < oldest_kept:
                held[whose] -= self._drop(each.pop())
        while any(held.values()) and sum(held.values()) + wanted_bytes > most:
            whose = max(held, key=held.__getitem__)
            held[whose] -= self._drop(files[whose].pop())
        return most - sum(held.values())

    def remove(self, file: Path) -> None:
        """Removes it, and the folders that it leaves empty."""
        with contextlib.suppress(OSError):
            file.unlink(missing_ok=True)
            for folder in file.relative_to(self.path).parents[:-1]:
                (self.path / folder).rmdir()

    def empty(self) -> None:
        self._remove_folders()
        with contextlib.suppress(OSError):
            self.path.mkdir(mode=0o700, exist_ok=True)
            self._emptied_file.touch()

    def emptied_at(self) -> int:
        """When that last was, for the processes whose runners are to forget what they hold too."""
        try:
            return self._emptied_file.stat().st_mtime_ns
        except OSError:
            return 0

    def take_from(self, other: "CacheFolder") -> None:
        """Moves all that is there here, as far as there is room for it. The rest is deleted."""
        files = sorted((file for each in other._files().values() for file in each), reverse=True)
        for file in files:
            with contextlib.suppress(OSError):
                if file.size <= self.spare_bytes():
                    target = self.path / file.path.relative_to(other.path)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(file.path, target)
        other._remove_folders()

    def delete_keys(self, *key_names: str) -> None:
        for name in key_names:
            self._delete(self.of_key(name))

    def delete_borrower(self, tag: str) -> None:
        self._delete(self.path / tag)

    def admit_borrower(self, tag: str) -> None:
        """Lets one that was deleted, and has paired again, be written for."""
        self.remove(_mark_of(self.path / tag))

    def is_deleted(self, key_folder: Path) -> bool:
        return _mark_of(key_folder).exists() or _mark_of(key_folder.parent).exists()

    def _remove_folders(self) -> None:
        for each in _list(self.path):
            shutil.rmtree(each, ignore_errors=True)

    def _delete(self, folder: Path) -> None:
        # First, so that a writer either sees the mark when it has finished, or has its file removed here.
        with contextlib.suppress(OSError):
            if self.path.exists():
                folder.parent.mkdir(exist_ok=True)
                _mark_of(folder).touch()
        shutil.rmtree(folder, ignore_errors=True)

    def _finish_deletions(self) -> None:
        """Windows keeps a file that was open, and a writer may have been killed."""
        with contextlib.suppress(OSError):
            for mark in (*self.path.glob(f"*{_DELETED}"), *self.path.glob(f"*/*{_DELETED}")):
                shutil.rmtree(mark.with_suffix(""), ignore_errors=True)
                if mark.stat().st_mtime < time.time() - _DELETED_S and not mark.with_suffix("").exists():
                    self.remove(mark)

    def _files(self) -> dict[str, list[_File]]:
        """By whose they are, with the one used longest ago last."""
        found = defaultdict(list)
        for whose in _list(self.path):
            for file in (each for key in _list(whose) for parent in _list(key) for each in _list(parent)):
                with contextlib.suppress(OSError):
                    status = file.stat()
                    found[whose.name].append(_File(status.st_mtime, size_on_disk(status.st_size), Path(file)))
        return {whose: sorted(files, reverse=True) for whose, files in found.items()}

    def _drop(self, file: _File) -> int:
        self.remove(file.path)
        return file.size


def size_on_disk(file_bytes: int) -> int:
    return max(file_bytes, _BLOCK_BYTES)


def _mark_of(folder: Path) -> Path:
    return folder.with_suffix(_DELETED)


def _list(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
