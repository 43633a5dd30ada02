"""The replies that are under way, and the engine's work on them."""

import time
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from packtrain.engine.native.context_memory import ContextMemory, Run
from packtrain.engine.native.log import engine_errors_explained
from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.batches import Batcher, Part
from packtrain.engine.runner.cache.checkpoints import checkpoint_positions
from packtrain.engine.runner.cache.live import LiveSequences
from packtrain.engine.runner.cache.sequence import Caller
from packtrain.engine.runner.cache.tiers import Tiers, fingerprint_of
from packtrain.engine.runner.guards import Guards
from packtrain.engine.runner.reply import NotNumbersError
from packtrain.engine.runner.slot import Slot
from packtrain.engine.runner.step_times import StepTimes
from packtrain.engine.runner.turn import Turn
from packtrain.errors import PacktrainError
from packtrain.planning.cost.offload import prompt_gpu
from packtrain.protocol.framing import Progress
from packtrain.protocol.runner import Load, Token

# How long an idle sequence may take to be saved when its room is needed: while others write, and otherwise.
PATIENCE_OF_WRITERS_S, PATIENCE_S = 0.25, 3.0
# For a reply that never gets to be alone.
MOST_FALSE_STARTS = 4


class Slots:
    """Reads and writes for the turns that it is given, a step at a time.

    It gives a turn back through `on_end`, with the error if there was one, or through `on_pause`.
    """

    def __init__(
        self,
        load: Load,
        llama: EngineModel,
        guards: Guards,
        on_end: Callable[[Turn, PacktrainError | None], None],
        on_pause: Callable[[Turn], None],
    ) -> None:
        self._llama = llama
        self._guards = guards
        self._on_end = on_end
        self._on_pause = on_pause
        self._times = StepTimes(load)
        self.memory = ContextMemory(llama, sum(each.context for each in load.plan.memory.values()))
        self.tiers = Tiers(load, fingerprint_of(load, llama, self.memory), self._times)
        self.cache = LiveSequences(self.memory, self.tiers, guards.files.check, self._patience_s)
        copies_weights = prompt_gpu(load.plan.layout) is not None
        self._batcher = Batcher(self._times, llama.n_batch, splits_batches=not copies_weights)
        # The oldest first.
        self.busy: list[Slot] = []

    def begin(self, turn: Turn) -> None:
        self._send_held()
        if not turn.has_begun:
            turn.has_begun = True
            turn.outbox.put(turn.reply.info)
        self._guards.watchdog.expect()
        # The last token is always read, for its logits.
        opened = self.cache.open(Caller(turn.scope, turn.request.cache_key), turn.tokens[:-1])
        opened.sequence.is_forgotten = turn.is_forgotten
        self.busy.append(slot := Slot(turn, *opened))
        if not slot.restoring:
            self._plan_reading(slot)
        for each in self.busy if len(self.busy) > 1 else ():
            each.turn.meter.was_alone = False

    def release(self, turn: Turn) -> None:
        """Frees its slot, if it has one. What it has read stays in the cache."""
        for slot in [each for each in self.busy if each.turn is turn]:
            self.busy.remove(slot)
            self.cache.release(slot.sequence)

    def pause(self, slot: Slot) -> None:
        turn = slot.turn
        self.release(turn)
        turn.outbox.flush()
        turn.tokens = np.array(turn.reply.tokens, np.int32)
        self._on_pause(turn)

    def step(self, slots: list[Slot]) -> bool:
        """Takes the next step for those. True if any of them was not yet writing."""
        step, started = self._batcher.next(slots), time.perf_counter()
        is_reading = not all(each.is_writing for each in slots)
        if step.long or not all(each.slot.is_writing for each in step.parts):
            self._send_held()
        if step.parts:
            self._compute(step.parts)
        elif step.long:
            self._restore(step.long)
        seconds = time.perf_counter() - started
        self._batcher.note(step, seconds)
        self.cache.saver.work_after(seconds, has_writers=self._has_writers())
        return is_reading

    def _restore(self, slot: Slot) -> None:
        assert slot.restoring
        self._guards.watchdog.expect()
        try:
            next(slot.restoring)
        except StopIteration:
            slot.restoring = None
            self._plan_reading(slot)

    def _plan_reading(self, slot: Slot) -> None:
        turn, start = slot.turn, slot.sequence.length
        slot.start = start
        if turn.meter.reused_tokens is None:
            turn.meter.reused_tokens = start
        if self.memory.needs_checkpoints:
            end, token_s = turn.reply.info.prompt_tokens, self._times.reading_s(start, start + 1)
            slot.checkpoints = {each for each in slot.checkpoints if each > start}
            slot.checkpoints.update(
                checkpoint_positions(start, end, turn.reply.user_starts, slot.branch, token_s)
            )
        self._report_progress(slot)

    def _report_progress(self, slot: Slot) -> None:
        total = len(slot.turn.tokens) - slot.start
        if total > self._llama.n_batch and not slot.turn.reply.written:
            slot.turn.outbox.put(Progress("Reading the conversation", 1 - slot.unread / total))

    def _compute(self, parts: list[Part]) -> None:
        runs = [
            Run(
                slot.sequence.number, slot.sequence.length, slot.turn.reply.tokens[slot.sequence.length : end]
            )
            for slot, end in parts
        ]
        if not self._decode(parts, runs):
            return
        row = -1
        for (slot, _), run in zip(parts, runs, strict=True):
            row += len(run.tokens)
            # All are paused if one's logits are not numbers.
            if not slot.unread and slot in self.busy:
                self._write(slot, row)
        for slot, end in parts:
            if slot in self.busy and end < len(slot.turn.tokens):
                self._report_progress(slot)
                if end in slot.checkpoints:
                    slot.checkpoints.remove(end)
                    self.cache.checkpoint(slot.sequence)

    def _decode(self, parts: list[Part], runs: list[Run]) -> bool:
        """False if there was no room, in which case some has been made."""
        guards, times = self._guards, self._times
        guards.watchdog.expect(
            sum(times.token_s(start) + times.reading_s(start + 1, start + len(new)) for _, start, new in runs)
        )
        before, started = guards.remote.traffic(), time.perf_counter()
        with engine_errors_explained("The reply could not go on"):
            if not self.memory.decode(runs):
                self._make_room()
                return False
        self.memory.wait()
        seconds, after = time.perf_counter() - started, guards.remote.traffic()
        guards.files.check()
        guards.watchdog.expect()
        for (slot, _), run in zip(parts, runs, strict=True):
            slot.sequence.extend(run.tokens)
            slot.turn.meter.add_batch(seconds, (after[0] - before[0], after[1] - before[1]))
        if len(runs) == 1 and len(runs[0].tokens) >= self._llama.n_batch // 4:
            self.tiers.note_reading(runs[0].start, parts[0].end, seconds)
        return True

    def _make_room(self) -> None:
        self._send_held()
        if self.cache.make_room():
            return
        if len(self.busy) == 1:
            raise RuntimeError("the context has no room for it")
        self.pause(self.busy[-1])

    def _write(self, slot: Slot, row: int) -> None:
        turn, reply = slot.turn, slot.turn.reply
        written = reply.written
        try:
            events = reply.choose(row)
        except NotNumbersError as error:
            return self._start_over(turn, error)
        except PacktrainError as error:
            return self._on_end(turn, error)
        if reply.written > written:
            turn.meter.add_token()
        for event in events:
            is_inspected = turn.request.inspect and isinstance(event, Token)
            inspection = self._guards.inspector.inspect(self._llama, row) if is_inspected else None
            turn.outbox.put(replace(event, inspection=inspection) if inspection else event)
        if reply.ending:
            self._on_end(turn, None)

    def _start_over(self, turn: Turn, error: NotNumbersError) -> None:
        """Such values spread between sequences, so a reply is blamed only when it meets them again alone."""
        turn.false_starts += 1
        is_blamed = turn.false_starts > (1 if len(self.busy) == 1 else MOST_FALSE_STARTS)
        self.cache.wipe()
        for slot in list(self.busy):
            self.pause(slot)
        if is_blamed:
            self._on_end(turn, error)

    def _send_held(self) -> None:
        """Before anything that takes longer than a token."""
        for slot in self.busy:
            slot.turn.outbox.flush()

    def _has_writers(self) -> bool:
        return any(each.turn.reply.written for each in self.busy)

    def _patience_s(self) -> float:
        return PATIENCE_OF_WRITERS_S if self._has_writers() else PATIENCE_S
