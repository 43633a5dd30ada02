"""Chooses what the engine does next: a token for each slot that writes, and pieces of prompts."""

import itertools
import time
from typing import NamedTuple

from packtrain.engine.runner.request_queue import group_of
from packtrain.engine.runner.slot import Slot
from packtrain.engine.runner.step_times import StepTimes

# A newcomer and a Stop wait for the piece that is being read. Smaller pieces than this waste any device.
LONGEST_PIECE_S, LEAST_PIECE = 1.0, 128
# After a piece of a long prompt, the other slots get this share of its time.
OTHERS_SHARE = 0.5


class Part(NamedTuple):
    """A slot's part of a batch: its tokens up to that position."""

    slot: Slot
    end: int


class Step(NamedTuple):
    """A batch, or else a slot whose state is to be restored a little further."""

    parts: list[Part]
    # The slot with a long way to go that has this step.
    long: Slot | None = None


def piece_end(start: int, end: int, most: int) -> int:
    """Where the next piece of a prompt ends.

    Whole or half batches fill the kernels' tiles. The last is never short, which would take the kernels for
    single tokens just where the context is longest.
    """
    if end - start <= most:
        return end
    return start + (most if end - start - most >= most // 2 else most // 2)


class Batcher:
    """Shares the engine's time between slots. Short prompts go first, and long ones take turns."""

    def __init__(self, times: StepTimes, batch: int, *, splits_batches: bool) -> None:
        """Without `splits_batches`, pieces are whole batches, as weights that are copied for each need."""
        self._times = times
        self._batch = batch
        self._least_piece = LEAST_PIECE if splits_batches else batch
        self._owed_s = 0.0
        # When each group last had a piece of a long prompt.
        self._served: dict[str, int] = {}
        self._clock = itertools.count(1)

    def next(self, slots: list[Slot]) -> Step:
        writing = [Part(each, each.sequence.length + 1) for each in slots if each.is_writing]
        if len(writing) == len(slots):
            self._owed_s = 0.0
            self._served.clear()
            return Step(writing)
        reading = sorted((each for each in slots if not each.is_writing), key=lambda each: each.unread)
        short = [each for each in reading if not each.restoring and each.unread <= self._piece(each, writing)]
        long = [each for each in reading if each not in short]
        if long and (self._owed_s <= 0 or not (writing or short)):
            return self._long_step(long, writing)
        room = self._batch - len(writing)
        for slot in short:
            if (room := room - (slot.next_stop - slot.sequence.length)) >= 0:
                writing.append(Part(slot, slot.next_stop))
        return Step(writing)

    def note(self, step: Step, seconds: float) -> None:
        self._owed_s = OTHERS_SHARE * seconds if step.long else self._owed_s - seconds

    def _long_step(self, slots: list[Slot], writing: list[Part]) -> Step:
        """Within a group, the one that has waited longest for what it must read: so none starves."""
        now = time.perf_counter()
        slot = min(
            slots,
            key=lambda each: (
                self._served.get(group_of(each.turn.scope), 0),
                (each.opened - now) / (each.unread - each.branch * bool(each.restoring)),
            ),
        )
        self._served[group_of(slot.turn.scope)] = next(self._clock)
        if slot.restoring:
            return Step([], slot)
        end = piece_end(slot.sequence.length, slot.next_stop, self._piece(slot, writing))
        return Step([*writing, Part(slot, end)], slot)

    def _piece(self, slot: Slot, writing: list[Part]) -> int:
        """The most that it may read at once, beside those."""
        size, start = self._batch, slot.sequence.length
        least = max(self._least_piece, 2 * len(writing))
        while size // 2 >= least and self._times.reading_s(start, start + size) > LONGEST_PIECE_S:
            size //= 2
        return size - len(writing)
