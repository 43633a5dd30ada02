"""Tells a full disk from other failures, and keeps some room for what must still be written."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from packtrain.errors import PacktrainError
from packtrain.units import MB

T = TypeVar("T")

# File systems refuse writes a little before they report no room at all.
_NEARLY_NOTHING = MB
_RESERVE_BYTES = MB
# Enough to open the database, or for one small transaction.
_RESERVE_STEP = MB // 16


class DiskFullError(PacktrainError):
    """A write failed for want of room."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"The disk that holds {path} is full", "free some space on it, then try again")


def is_full(folder: Path) -> bool:
    try:
        return shutil.disk_usage(folder).free < _NEARLY_NOTHING
    except OSError:
        return False


@contextlib.contextmanager
def full_disk_explained(folder: Path) -> Iterator[None]:
    """Raises DiskFullError where a write in that folder fails for want of room."""
    try:
        yield
    except OSError as error:
        # numpy's short writes have no number.
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or (error.errno is None and is_full(folder)):
            raise DiskFullError(folder) from error
        raise


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        parent = Path(tempfile.gettempdir())
    except FileNotFoundError as error:
        raise PacktrainError(
            "No folder for temporary files can be written", "free some space on the system's disk"
        ) from error
    with (
        full_disk_explained(parent),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        # Again, as the disk is no longer full once the folder is gone.
        full_disk_explained(parent),
    ):
        yield Path(folder)


class DiskReserve:
    """A file that only takes up room, and gives it back in steps once the disk is full."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "reserve"

    def refill(self) -> None:
        with contextlib.suppress(OSError), self._file.open("ab") as file:
            missing = _RESERVE_BYTES - file.tell()
            if missing > 0 and shutil.disk_usage(self._folder).free > missing + _NEARLY_NOTHING:
                # Zeros would take no room on a disk that compresses.
                file.write(os.urandom(missing))

    def spend_on(self, write: Callable[[], T]) -> T:
        """Tries again for as long as the disk is full and some of the reserve is left."""
        while True:
            try:
                with full_disk_explained(self._folder):
                    return write()
            except DiskFullError:
                if not self._give_back_a_step():
                    raise

    def _give_back_a_step(self) -> bool:
        try:
            size = self._file.stat().st_size
            os.truncate(self._file, max(0, size - _RESERVE_STEP))
        except OSError:
            return False
        return size > 0
