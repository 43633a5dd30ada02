"""Brings a prompt's start back from RAM and disk."""

import time
from collections.abc import Callable
from typing import NamedTuple

from packtrain.engine.native.attention_cache import Steps, Tokens
from packtrain.engine.native.context_memory import ContextMemory
from packtrain.engine.runner.cache.chain import Chain, Found
from packtrain.engine.runner.cache.sequence import Caller, Sequence
from packtrain.engine.runner.cache.tiers import Tiers

# Between two steps, others may get a slow token or a whole piece of a prompt.
STEP_S = 0.25


class Stored(NamedTuple):
    """How far the tiers go along a prompt."""

    # Where it leaves all that was read before.
    branch: int
    # The length that is worth restoring. It is 0 if reading is faster.
    length: int


class Restorer:
    """One prompt's way back. `make_room` frees some of the context, and says whether it could."""

    def __init__(
        self,
        memory: ContextMemory,
        tiers: Tiers,
        caller: Caller,
        tokens: Tokens,
        make_room: Callable[[], bool],
    ) -> None:
        self._memory = memory
        self._tiers = tiers
        self._caller = caller
        self._tokens = tokens
        self._make_room = make_room
        self._chain = Chain(tiers.of(caller), tokens)

    def look(self, live_rows: int, live_length: int) -> Stored:
        """Live sequences have so many of its rows, and all that it takes to go on from `live_length`."""
        memory, tiers = self._memory, self._tiers
        blocks = list(self._chain.rows_from(live_rows)) if memory.rows else []
        branch = length = blocks[-1].end if blocks else live_rows
        seconds = 0.0
        if memory.needs_checkpoints:
            found = self._chain.last_checkpoint(live_length, branch if memory.rows else len(self._tokens))
            if not found:
                return Stored(branch, 0)
            branch = max(branch, found.end)
            length, seconds = found.end, tiers.restoring_s(found.tier, memory.checkpoint_bytes(found.end))
        for block in blocks:
            rows = max(0, min(block.end, length) - block.start)
            seconds += tiers.restoring_s(block.tier, rows * memory.token_bytes)
        return Stored(branch, length if seconds < tiers.reading_s(live_length, length) else 0)

    def steps(self, sequence: Sequence, rows: int, length: int) -> Steps[None]:
        """Fills a sequence that has only so many rows: to that length, or as far as entries are sound."""
        if self._memory.rows:
            length = yield from self._add_rows(sequence, rows, length)
        if self._memory.needs_checkpoints:
            length = self._add_checkpoint(sequence, length)
        sequence.extend(self._tokens[:length])
        self._chain.touch()

    def _add_rows(self, sequence: Sequence, reached: int, length: int) -> Steps[int]:
        assert self._memory.rows
        number, deadline = sequence.number, time.perf_counter() + STEP_S
        while reached < length and (found := next(self._chain.rows_from(reached), None)):
            # Where every layer has a window, rows are empty.
            if (data := self._read(sequence, found)) is None:
                break
            tokens = self._tokens[reached : min(found.end, length)]
            while not self._memory.rows.write(number, reached, tokens, data, found.skipped):
                if not self._make_room():
                    return reached
            reached += len(tokens)
            if time.perf_counter() > deadline:
                yield
                deadline = time.perf_counter() + STEP_S
        return reached

    def _add_checkpoint(self, sequence: Sequence, up_to: int) -> int:
        number = sequence.number
        while found := self._chain.last_checkpoint(0, up_to):
            data = self._read(sequence, found)
            while data:
                self._memory.keep_rows(number, found.end)
                if self._memory.write_checkpoint(number, self._tokens[: found.end], data):
                    found.tier.touch(found.entry)
                    return found.end
                if not self._make_room():
                    break
            up_to = found.end - 1
        self._memory.keep_rows(number, 0)
        return 0

    def _read(self, sequence: Sequence, found: Found) -> bytes | None:
        """Nothing for one that has been forgotten, since what is read is kept in RAM."""
        return None if sequence.is_forgotten else self._tiers.read(self._caller, found)
