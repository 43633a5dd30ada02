"""The memory that the owner's loaded models need, written down for whichever gate runs now or later.

Each load has a file in the home folder, and a lock beside it that the system drops when its program ends.
"""

import contextlib
import logging
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from packtrain.protocol.gate import Reserve
from packtrain.storage.home import Home

log = logging.getLogger(__name__)


@contextlib.contextmanager
def reservation(home: Home) -> Iterator[Callable[[Reserve], None]]:
    """Gives a function that replaces what is reserved. A full disk does not keep the model from loading."""
    path = home.loads / f"{secrets.token_hex(8)}.json"
    lock = _lock_of(path)

    def write(needs: Reserve) -> None:
        try:
            if not lock.is_locked:
                read_reservations(home)  # which clears away those of programs that were killed
                lock.acquire()
            path.write_bytes(msgspec.json.encode(needs))
        except OSError as error:
            log.warning("Cannot keep this model's memory from borrowers: %s", error)

    try:
        yield write
    finally:
        lock.release()
        _remove(path)


def read_reservations(home: Home) -> dict[str, Reserve | None]:
    """By an id for each load. None is for one that is being written just now."""
    found: dict[str, Reserve | None] = {}
    for path in home.loads.glob("*.json"):
        if not _is_held(path):
            _remove(path)
            continue
        try:
            found[path.stem] = msgspec.json.decode(path.read_bytes(), type=Reserve)
        except (OSError, msgspec.DecodeError):
            found[path.stem] = None
    return found


def _lock_of(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)


def _is_held(path: Path) -> bool:
    try:
        with _lock_of(path):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def _remove(path: Path) -> None:
    for each in (path, path.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            each.unlink()
