"""What the prompt cache keeps in RAM and on disk."""

from typing import NamedTuple, Protocol


class CacheEntry(NamedTuple):
    """Names one part of a conversation's state: a block of attention's rows, or a checkpoint after it."""

    # A hash of all the tokens before the block.
    parent: bytes
    # The block's own, as 32-bit numbers. Both fields give the text away.
    tokens: bytes
    is_checkpoint: bool


class Tier(Protocol):
    """One caller's entries for one model, in one place. It drops any of them when it needs the room."""

    def after(self, parent: bytes) -> list[CacheEntry]:
        """Those with that parent."""

    def has(self, entry: CacheEntry) -> bool:
        """Whether it is kept. Its data may yet prove damaged."""

    def read(self, entry: CacheEntry) -> bytes | None:
        """Its data, unless that has gone or is damaged."""

    def write(self, entry: CacheEntry, data: bytes) -> None:
        """Keeps it, if there is room. This does not wait for a disk."""

    def touch(self, entry: CacheEntry) -> None:
        """Notes that it is in use, so that it is dropped last."""

    def remove(self, entry: CacheEntry) -> None: ...
