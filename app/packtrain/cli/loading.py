"""Planning and loading, as every command that takes a MODEL shows it."""

import contextlib
import shlex

import msgspec

from packtrain.cli.running import Run
from packtrain.errors import PacktrainError
from packtrain.models.starter import STARTER, STARTER_NOTE
from packtrain.node.events import ActiveModel
from packtrain.node.surveyor import Outlook
from packtrain.planning import advice
from packtrain.planning.names import same_name
from packtrain.planning.plan import Placement, Plan


async def plan_model(run: Run, name: str, placement: Placement) -> tuple[Outlook, Plan]:
    """Raises if it does not fit."""
    if same_name(name, STARTER):
        run.output.note(STARTER_NOTE)
    outlook, plan = await run.node.loader.plan(name, placement)
    for warning in outlook.local_problems:
        run.output.event("warning", message=warning)
        run.output.note(warning)
    # A server that was asked for by name is not silently done without.
    for server, problem in outlook.absent:
        if server in placement.servers:
            raise PacktrainError(problem)
    if plan.refusal:
        raise PacktrainError(f"{plan.refusal} {_way_out(outlook, placement, plan)}".strip())
    layout = plan.layout
    holders = {each.id for each in layout.holders}
    run.output.event(
        "plan",
        runs_on=layout.runs_on,
        devices=[
            {"id": each.id, "layers": layout.layers_on(each.id), "bytes": plan.memory[each.id].total}
            for each in layout.devices
            if each.id in holders
        ],
        **msgspec.structs.asdict(plan.cost),
        output_device=layout.output.id,
        context=plan.options.context_length,
        tuning=msgspec.to_builtins(plan.options.tuning),
        memory=msgspec.to_builtins(plan.memory),
        rules=[
            {
                "pattern": each.pattern,
                "device": each.device.id,
                "tensors": len(each.tensors),
                "bytes": each.bytes,
            }
            for each in layout.overrides
        ],
        unencrypted=layout.servers,
        warnings=advice.warnings(plan),
    )
    return outlook, plan


async def load_model(run: Run, name: str, placement: Placement) -> ActiveModel:
    output = run.output
    outlook, plan = await plan_model(run, name, placement)
    layers = ", ".join(f"{each.layers} on {each.device.id}" for each in plan.layout.stages)
    for line in (
        f"{outlook.model.header.name}, layers: {layers}",
        advice.summary(plan),
        *advice.warnings(plan),
    ):
        output.note(line)
    model = await run.node.loader.load(outlook, plan, placement)
    output.event(
        "loaded",
        seconds=model.load_s,
        was_running=model.was_running,
        sent_bytes=sum(each.bytes for each in model.transfers),
        transfers=msgspec.to_builtins(model.transfers),
        devices=msgspec.to_builtins(model.placed),
    )
    output.note("It was loaded already." if model.was_running else f"Loaded in {model.load_s:.1f} s.")
    return model


def introduction_hint(outlook: Outlook, placement: Placement, plan: Plan) -> str:
    found = advice.better_with_introduction(outlook.model.header.profile, outlook.sites, placement, plan)
    if not found:
        return ""
    commands = " && ".join(
        shlex.join(["packtrain", "introduce", found.borrower, each]) for each in found.lenders
    )
    rate = advice.format_rate(found.plan.cost.tokens_per_s)
    return f"It would run on {found.borrower} at about {rate} tok/s after: {commands}"


def _way_out(outlook: Outlook, placement: Placement, plan: Plan) -> str:
    if hint := introduction_hint(outlook, placement, plan):
        return hint
    with contextlib.suppress(PacktrainError):
        slow = outlook.plan(msgspec.structs.replace(placement, overflow=True))
        if not placement.overflow and not slow.refusal:
            rate = advice.format_rate(slow.cost.tokens_per_s)
            return f"With --overflow it runs from this computer's disk at about {rate} tok/s."
    return ""
