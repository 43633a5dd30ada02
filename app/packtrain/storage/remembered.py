"""What was measured or worked out once. It can be had again, so what no longer decodes is absent."""

from collections.abc import Callable
from typing import TypeVar

import msgspec
from typing_extensions import TypeForm

from packtrain.storage.database import Database
from packtrain.storage.disk import DiskFullError

T = TypeVar("T")


class Remembered:
    """Values by key. A full disk stops no work: what cannot be written lasts as long as this process."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten = database.unwritten

    def get(self, key: str, kind: TypeForm[T]) -> T | None:
        rows = self._database.query("SELECT value FROM remembered WHERE key = ?", key)
        if not (value := self._unwritten.get(key, rows[0][0] if rows else b"")):
            return None
        try:
            decoded: T = msgspec.msgpack.decode(value, type=kind)
        except msgspec.DecodeError:
            return None
        return decoded

    def put(self, key: str, value: object) -> None:
        self._write(key, lambda: value)

    def update(self, key: str, kind: TypeForm[T], change: Callable[[T | None], object]) -> None:
        """Reads, changes and writes, with no other process in between."""
        self._write(key, lambda: change(self.get(key, kind)))

    def forget(self, prefix: str) -> None:
        for key in [each for each in list(self._unwritten) if each.startswith(prefix)]:
            self._unwritten.pop(key, None)
        matching, values = "FROM remembered WHERE substr(key, 1, ?) = ?", (len(prefix), prefix)
        try:
            self._database.query(f"DELETE {matching}", *values)
        except DiskFullError:
            self._unwritten |= {
                key: b"" for (key,) in self._database.query(f"SELECT key {matching}", *values)
            }

    def _write(self, key: str, value: Callable[[], object]) -> None:
        try:
            with self._database.transaction():
                self._database.query(
                    "REPLACE INTO remembered VALUES (?, ?)", key, msgspec.msgpack.encode(value())
                )
            self._unwritten.pop(key, None)
        except DiskFullError:
            self._unwritten[key] = msgspec.msgpack.encode(value())
