"""Turns a model, the computers at hand and the user's placement into a plan."""

from msgspec.structs import replace

from packtrain.planning.cost.budget import with_headroom
from packtrain.planning.cost.memory import shortfalls
from packtrain.planning.cost.speed import WORKLOADS, Pace, Workload
from packtrain.planning.refusal import explain_refusal
from packtrain.planning.search.layout_picker import LayoutPicker
from packtrain.planning.search.request import PlanRequest
from packtrain.planning.values.computers import Site
from packtrain.planning.values.model import ModelProfile
from packtrain.planning.values.plan import Placement, Plan

SHORT_CONTEXT, SHORTEST_DEFAULT_CONTEXT = 4096, 2048
# How many times slower than with a short context a plan may be, for the sake of each longer one.
# A document needs the first two, and a coding agent the others.
WORTH_SLOWING = {8192: 1.5, 16384: 1.5, 32768: 1.35, 65536: 1.25}
LONGEST_DEFAULT_CONTEXT = max(WORTH_SLOWING)


def make_plan(model: ModelProfile, sites: tuple[Site, ...], placement: Placement) -> Plan:
    """The best plan, with a `refusal` if it does not fit. Raises for a placement that makes no sense."""
    picker = LayoutPicker(PlanRequest(model, sites, placement))
    plan = _best(picker)
    return replace(plan, refusal=explain_refusal(picker, plan)) if picker.shortfalls(plan) else plan


def draft_plan(model: ModelProfile, sites: tuple[Site, ...], placement: Placement) -> Plan:
    """As `make_plan`, quick enough to follow a drag. It has no `refusal` even if it does not fit."""
    return _best(LayoutPicker(PlanRequest(model, sites, placement)))


def fits(plan: Plan) -> bool:
    """Whether the plan fits in memory, with nothing left on the disk."""
    return not shortfalls(plan.layout.devices, plan.memory)


def seconds_for(plan: Plan, workload: Workload) -> float:
    return Pace(1 / plan.cost.tokens_per_s, 1 / plan.cost.prompt_tokens_per_s).seconds(workload)


def _best(picker: LayoutPicker) -> Plan:
    if context := picker.request.placement.context_length:
        return picker.best(context)
    short = min(SHORT_CONTEXT, picker.request.model.trained_context)
    plan = picker.best(short)
    if not picker.shortfalls(plan):
        return _with_longer_context(picker, plan)
    return picker.fastest(min(SHORTEST_DEFAULT_CONTEXT, short)) or plan


def _with_longer_context(picker: LayoutPicker, short: Plan) -> Plan:
    """The longest that is worth its cost, such as experts moved to RAM or layers to another device."""
    model, workload = picker.request.model, WORKLOADS[picker.request.placement.goal]
    # The longest first: it is the likeliest, and each may take a search.
    for wanted, slowing in sorted(WORTH_SLOWING.items(), reverse=True):
        context = min(wanted, model.trained_context)
        if context <= short.options.context_length or wanted >= 2 * context:
            continue
        same = picker.price(short.layout, replace(short.options, context_length=context))
        if not _spares_ram(same, model):
            continue
        is_roomy = not shortfalls(map(with_headroom, same.layout.devices), same.memory)
        plan = same if is_roomy else picker.fastest(context)
        is_sound = plan and fits(plan) and _spares_ram(plan, model)
        if plan and is_sound and seconds_for(plan, workload) <= slowing * seconds_for(short, workload):
            return plan
    return short


def _spares_ram(plan: Plan, model: ModelProfile) -> bool:
    """CPUs read long prompts slowly, so there it stays small beside the weights, and leaves a tenth free."""
    cpus = [each for each in plan.layout.devices if not each.is_gpu and plan.memory[each.id].context]
    roomy = {name: replace(use, work=use.work + use.total // 10) for name, use in plan.memory.items()}
    is_small = 2 * sum(plan.memory[each.id].context for each in cpus) <= model.size_bytes
    return is_small and not shortfalls(cpus, roomy)
