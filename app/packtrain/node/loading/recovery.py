"""Finds a plan after a fault: as the user asked for the model, or on what is left of what they allowed."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from packtrain.errors import PacktrainError, Problem
from packtrain.models.library import FoundModel
from packtrain.node.computers.lender import Lender
from packtrain.node.computers.pool import Pool
from packtrain.node.computers.stock_server import StockServer
from packtrain.node.library.finder import ModelFinder
from packtrain.node.loading.model_state import ActiveModel, Waiting
from packtrain.node.loading.saved_placements import SavedPlacements
from packtrain.node.loading.snapshot import PoolSnapshot, SnapshotTaker
from packtrain.planning.advice import format_duration
from packtrain.planning.placement import fallback, spelled_out
from packtrain.planning.values.names import LOCAL
from packtrain.planning.values.plan import Placement, Plan
from packtrain.planning.values.split import node_named_in
from packtrain.units import format_size

log = logging.getLogger(__name__)

# A fault that comes this often with no progress in between will not go away by itself.
MAX_FRUITLESS_FAULTS = 3
# How long a command or a program waits for a lost computer.
PATIENCE_S = 60.0
# For a computer that falls silent in a first load. Wi-Fi is often back by then, and no reply is kept waiting.
GRACE_S = 20.0
ASK_ABOVE_S = 60.0
# An automatic plan may move a layer or two when it is made again.
ALIKE = 1.15
LOOK_EVERY_S = 1.0
RETURN_LOOK_EVERY_S = 3.0


@dataclass
class RecoveryPolicy:
    """What a front end wants done about faults."""

    # How long to wait for a computer to come back. None is for as long as it takes.
    patience_s: float | None = None
    # Whether to go back to the first plan unasked, between two replies, once its computers are back.
    switches_back: bool = False
    # Off for a check, where going on with another device would hide the fault.
    recovers: bool = True


@dataclass(frozen=True)
class LoadRequest:
    """What the user had loaded. It stands until they eject it or load another, whatever is lost meanwhile."""

    model: FoundModel
    # With nodes named by identity, and the context that the first plan chose.
    placement: Placement
    # The other computers in the first plan.
    lenders: tuple[Lender | StockServer, ...]
    # By device id, the memory that dry runs have needed beyond the planner's figures.
    excess: dict[str, int]
    # The first plan, and any other whose transfer the user has agreed to.
    agreed: list[Plan]

    @classmethod
    def of(
        cls,
        snapshot: PoolSnapshot,
        plan: Plan,
        placement: Placement,
        excess: dict[str, int],
        pool: Pool,
        placements: SavedPlacements,
    ) -> Self:
        context = plan.options.context_length
        settled = replace(spelled_out(placement, snapshot.devices), context_length=context)
        nodes = dict.fromkeys(each.node for each in plan.layout.devices if each.node != LOCAL)
        others = map(pool.member, nodes)
        return cls(snapshot.model, placements.by_identity(settled), tuple(others), excess, [plan])


@dataclass(frozen=True)
class Recovery:
    """The plans by which one model can be loaded again. It loads nothing itself."""

    request: LoadRequest
    policy: RecoveryPolicy
    snapshots: SnapshotTaker
    models: ModelFinder
    placements: SavedPlacements
    # Set when the user agrees to a proposal.
    agreed: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for_plan(
        self,
        cause: str,
        suspects: tuple[str, ...],
        since: float,
        on_waiting: Callable[[Waiting], object],
        awaited: tuple[str, ...] = (),
    ) -> tuple[PoolSnapshot, Plan]:
        """The best plan that fits and needs no long transfer, without the `suspects` if there is one.

        The computers of the `awaited` devices get a little time to come back first.
        """
        shown, patience_s = None, self.policy.patience_s
        grace_s = GRACE_S if patience_s is None else min(GRACE_S, patience_s / 2)
        self.agreed.clear()
        while True:
            try:
                snapshot, plan = await self._best(
                    suspects, awaited if time.monotonic() - since < grace_s else ()
                )
                if self.agreed.is_set():
                    self.request.agreed.append(plan)
                if plan.cost.transfer_s <= ASK_ABOVE_S or any(
                    _sends_no_more(plan, each) for each in self.request.agreed
                ):
                    return snapshot, plan
                size, duration = format_size(plan.cost.transfer_bytes), format_duration(plan.cost.transfer_s)
                reason = Problem(f"Going on now would mean sending {size}, which takes about {duration}.")
                waiting = Waiting(reason, plan)
            except PacktrainError as error:
                waiting = Waiting(error.problem)
            if patience_s is not None and time.monotonic() - since >= patience_s:
                late = f"{cause}, and the model was not back within {patience_s:.0f} s."
                raise PacktrainError(waiting.reason.after(late))
            if waiting.reason != shown:
                log.info("Recovery waits: %s", shown := waiting.reason)
                on_waiting(waiting)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self.agreed.wait() if waiting.proposal else asyncio.Future(), LOOK_EVERY_S
                )

    async def original_plan(self, replacing: ActiveModel | None) -> tuple[PoolSnapshot, Plan]:
        """A plan for just what the user asked for. Raises if there is none."""
        snapshot, placement = await self._take_snapshot(replacing)
        if (plan := snapshot.plan(placement)).refusal:
            raise PacktrainError(plan.refusal)
        return snapshot, plan

    async def original_plan_once_back(self, model: ActiveModel) -> Plan | None:
        """Waits for the computers that `model` does without. None if the plan would not use them anyway."""
        while away := [each for each in self.request.lenders if not _uses(model.plan, each)]:
            await asyncio.sleep(RETURN_LOOK_EVERY_S)
            if await self.snapshots.pool.are_usable(away):
                with contextlib.suppress(PacktrainError):
                    _, plan = await self.original_plan(model)
                    return plan if any(_uses(plan, each) for each in away) else None
        return None

    async def _best(self, suspects: tuple[str, ...], awaited: tuple[str, ...]) -> tuple[PoolSnapshot, Plan]:
        snapshot, placement = await self._take_snapshot(None)
        for name, problem in snapshot.absent:
            if name in map(node_named_in, awaited):
                raise PacktrainError(problem.after(f"Waiting a little for {name}, to go on with the load."))
        without_suspects = _fallbacks(snapshot, placement, suspects) if suspects else ()
        for each in (*without_suspects, placement, *_fallbacks(snapshot, placement)):
            with contextlib.suppress(PacktrainError):
                if not (plan := snapshot.plan(each)).refusal:
                    return snapshot, plan
        if snapshot.absent:
            names, problems = zip(*snapshot.absent, strict=True)
            rest = "the rest of your choice" if placement.excluded or placement.split else "the rest"
            waiting = f"Waiting for {' or '.join(names)}, as {rest} cannot hold the model."
            raise PacktrainError(problems[0].after(waiting))
        raise PacktrainError(f"Waiting for memory. {snapshot.plan(placement).refusal}")

    async def _take_snapshot(self, replacing: ActiveModel | None) -> tuple[PoolSnapshot, Placement]:
        request, model = self.request, self.request.model
        if model.paths:
            # It has been hashed since, and that is how other computers know it.
            model = await self.models.library.open(Path(model.paths[0]), model.header.name)
        placement = self.placements.by_name(request.placement)
        snapshot = await self.snapshots.take_snapshot(model, placement, replacing)
        # A computer may turn out to have been renamed.
        return snapshot.allowing_for(request.excess), self.placements.by_name(request.placement)


def what_happened(fault: PacktrainError, plan: Plan) -> str:
    """A sentence for the reply that went on with this plan. Empty if nothing had gone wrong."""
    nodes = dict.fromkeys(stage.device.node for stage in plan.layout.stages)
    if (lost := set(map(node_named_in, fault.lost))) and LOCAL not in lost and lost <= nodes.keys():
        cause = f"{min(lost)} was paused by its owner" if fault.kind == "paused" else fault.cause
        return "" if fault.kind == "idle" else f"{cause}; the reply went on once it was back."
    used = " and ".join("this computer" if each == LOCAL else each for each in nodes)
    return f"{fault.cause}, so the reply went on with {used}."


def _fallbacks(
    snapshot: PoolSnapshot, placement: Placement, without: tuple[str, ...] = ()
) -> Iterator[Placement]:
    """The runner stays where the user put it if it can. If that was this computer, it always does."""
    rest = fallback(placement, snapshot.devices)
    rest = replace(rest, excluded=(*rest.excluded, *without))
    if any(each.id not in rest.excluded for each in snapshot.devices):
        if placement.run_on:
            yield replace(rest, run_on=placement.run_on)
        if placement.run_on != LOCAL:
            yield rest


def _sends_no_more(plan: Plan, agreed: Plan) -> bool:
    """True if no other computer gets much more of the model than it did in a plan that was agreed to."""
    before = _weights_by_node(agreed)
    return all(size <= before[node] * ALIKE for node, size in _weights_by_node(plan).items() if node != LOCAL)


def _weights_by_node(plan: Plan) -> Counter[str]:
    """The runner's node gets the whole model."""
    sizes = Counter[str]()
    for device in plan.layout.devices:
        sizes[device.node] += plan.memory[device.id].weights
    return sizes | Counter({plan.layout.runs_on: sizes.total()})


def _uses(plan: Plan, lender: Lender | StockServer) -> bool:
    return bool(plan.layout.devices_on(lender.name))
