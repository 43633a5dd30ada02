"""Gets the model back after a fault: as the user asked for it, or on what is left of what they allowed."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from packtrain.errors import PacktrainError, Problem
from packtrain.node.events import Emit, OriginalPlanAvailable, Recovering, Waiting, alarm_for
from packtrain.node.lender import Lender
from packtrain.node.loader import Loader, Wish
from packtrain.node.server import Server
from packtrain.node.surveyor import Outlook
from packtrain.planning.advice import format_duration
from packtrain.planning.names import LOCAL
from packtrain.planning.plan import Placement, Plan
from packtrain.planning.split import node_named_in
from packtrain.planning.wishes import fallback
from packtrain.processes.runner import UnloadedError
from packtrain.processes.tasks import Background, cancel
from packtrain.units import format_size

# A fault that comes this often with no progress in between will not go away by itself.
MAX_FRUITLESS_FAULTS = 3
# How long a command or a program waits for a lost computer.
PATIENCE_S = 60.0
ASK_ABOVE_S = 60.0
# An automatic plan may move a layer or two when it is made again.
ALIKE = 1.15
LOOK_EVERY_S = 1.0
RETURN_LOOK_EVERY_S = 3.0


class Recovery:
    def __init__(self, loader: Loader, emit: Emit) -> None:
        # How long to wait for a computer to come back. None is for as long as it takes.
        self.patience_s: float | None = None
        self.is_asking = False
        self._loader = loader
        self._emit = emit
        self._agreed = asyncio.Event()
        self._background = Background()
        self._awaiting_return: asyncio.Task[None] | None = None
        loader.recover = self._reload

    async def agree_to_transfer(self) -> None:
        """Answers a Waiting that has a proposal."""
        if self.is_asking:
            self._agreed.set()

    async def recover(self, fault: PacktrainError) -> str:
        """Once the model is loaded again, returns a sentence about what happened, if anything did."""
        if not (wish := self._loader.wish):
            raise fault
        # It may only have made way for `restore`.
        await wish.pursue(self._loader.settle())
        if self._loader.held:
            return ""
        plan = await wish.pursue(self._reload(wish, fault))
        nodes = dict.fromkeys(stage.device.node for stage in plan.layout.stages)
        if (lost := set(map(node_named_in, fault.lost))) and LOCAL not in lost and lost <= nodes.keys():
            if fault.kind == "idle":
                return ""
            cause = f"{min(lost)} was paused by its owner" if fault.kind == "paused" else fault.cause
            return f"{cause}; the reply went on once it was back."
        used = " and ".join("this computer" if each == LOCAL else each for each in nodes)
        return f"{fault.cause}, so the reply went on with {used}."

    async def restore(self) -> None:
        """Loads the model as the user first asked for it. A reply goes on there."""
        if not (wish := self._loader.wish):
            raise PacktrainError("No model is loaded", "load one to go on")
        outlook, plan = await wish.pursue(self._original(wish))
        await self._stop_awaiting_return()
        await wish.pursue(self._loader.reload(outlook, plan))

    async def close(self) -> None:
        await self._background.close()

    async def _reload(self, wish: Wish, fault: PacktrainError) -> Plan:
        cause = fault.cause
        self._agreed.clear()
        await self._stop_awaiting_return()
        while True:
            if (faults := self._loader.faults.add(fault)) >= MAX_FRUITLESS_FAULTS:
                raise PacktrainError(fault.problem.after("This keeps happening:"), lost=fault.lost)
            self._emit(Recovering(*alarm_for(fault)))
            # A device gets a second chance. After that, the rest are tried without it.
            suspects = fault.lost if faults > 1 else ()
            try:
                outlook, plan = await self._wait_for_plan(wish, cause, suspects)
            finally:
                self.is_asking = False
            try:
                await self._loader.reload(outlook, plan)
                break
            except PacktrainError as error:
                fault = error
        if away := [each for each in wish.lenders if not _uses(plan, each)]:
            self._awaiting_return = self._background.start(self._await_return(wish, away))
        return plan

    async def _wait_for_plan(self, wish: Wish, cause: str, suspects: tuple[str, ...]) -> tuple[Outlook, Plan]:
        started, shown = time.monotonic(), None
        while True:
            try:
                outlook, plan = await self._best(wish, suspects)
                if self._agreed.is_set():
                    self._agreed.clear()
                    wish.agreed.append(plan)
                if plan.cost.transfer_s <= ASK_ABOVE_S or any(
                    _sends_no_more(plan, each) for each in wish.agreed
                ):
                    return outlook, plan
                size, duration = format_size(plan.cost.transfer_bytes), format_duration(plan.cost.transfer_s)
                reason = Problem(f"Going on now would mean sending {size}, which takes about {duration}.")
                waiting = Waiting(reason, plan)
            except PacktrainError as error:
                waiting = Waiting(error.problem)
            if self.patience_s is not None and time.monotonic() - started >= self.patience_s:
                late = f"{cause}, and the model was not back within {self.patience_s:.0f} s."
                raise PacktrainError(waiting.reason.after(late))
            self.is_asking = waiting.proposal is not None
            if waiting.reason != shown:
                shown = waiting.reason
                self._emit(waiting)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self._agreed.wait() if waiting.proposal else asyncio.Future(), LOOK_EVERY_S
                )

    async def _best(self, wish: Wish, suspects: tuple[str, ...]) -> tuple[Outlook, Plan]:
        outlook, placement = await self._survey(wish)
        without_suspects = _fallbacks(outlook, placement, suspects) if suspects else ()
        for each in (*without_suspects, placement, *_fallbacks(outlook, placement)):
            with contextlib.suppress(PacktrainError):
                if not (plan := outlook.plan(each)).refusal:
                    return outlook, plan
        if outlook.absent:
            names, problems = zip(*outlook.absent, strict=True)
            rest = "the rest of your choice" if placement.excluded or placement.split else "the rest"
            waiting = f"Waiting for {' or '.join(names)}, as {rest} cannot hold the model."
            raise PacktrainError(problems[0].after(waiting))
        raise PacktrainError(f"Waiting for memory. {outlook.plan(placement).refusal}")

    async def _original(self, wish: Wish) -> tuple[Outlook, Plan]:
        outlook, placement = await self._survey(wish)
        if (plan := outlook.plan(placement)).refusal:
            raise PacktrainError(plan.refusal)
        return outlook, plan

    async def _survey(self, wish: Wish) -> tuple[Outlook, Placement]:
        loader, model = self._loader, wish.model
        if model.paths:
            # It has been hashed since, and that is how other computers know it.
            model = await loader.models.library.open(Path(model.paths[0]), model.header.name)
        outlook = await loader.survey(model, loader.experience.by_name(wish.placement))
        # A computer may turn out to have been renamed.
        return outlook.allowing_for(wish.excess), loader.experience.by_name(wish.placement)

    async def _await_return(self, wish: Wish, away: list[Lender | Server]) -> None:
        pool = self._loader.pool

        async def original_plan() -> Plan:
            while True:
                await asyncio.sleep(RETURN_LOOK_EVERY_S)
                if await pool.are_usable(away):
                    with contextlib.suppress(PacktrainError):
                        _, plan = await self._original(wish)
                        return plan

        with contextlib.suppress(UnloadedError):
            plan = await wish.pursue(original_plan())
            if any(_uses(plan, each) for each in away):
                self._emit(OriginalPlanAvailable(plan))

    async def _stop_awaiting_return(self) -> None:
        if self._awaiting_return:
            await cancel(self._awaiting_return)


def _fallbacks(outlook: Outlook, placement: Placement, without: tuple[str, ...] = ()) -> Iterator[Placement]:
    """The runner stays where the user put it if it can. If that was this computer, it always does."""
    rest = fallback(placement, outlook.devices)
    rest = replace(rest, excluded=(*rest.excluded, *without))
    if any(each.id not in rest.excluded for each in outlook.devices):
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


def _uses(plan: Plan, lender: Lender | Server) -> bool:
    return bool(plan.layout.devices_on(lender.name))
