"""All that the planner has to say about the choices in the loader."""

import contextlib

from msgspec import Struct, field
from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.node.surveyor import Outlook
from packtrain.planning.advice import Introduction, better_with_introduction, reasons_for_idle_devices
from packtrain.planning.placement import draft_plan
from packtrain.planning.plan import Override, Placement, Plan, Rule
from packtrain.planning.rules import apply_rules
from packtrain.ui.wording import worded


class Forecast(Struct, frozen=True):
    plan: Plan | None = None
    # Why it cannot be loaded.
    problem: str = ""
    # The plan is that of a copy which is loaded already.
    is_running: bool = False
    # By device id, why it is left out.
    reasons: dict[str, str] = field(default_factory=dict)
    # For each rule, what it matches or what is wrong with it.
    matches: tuple[Override | str, ...] = ()
    # What could be had instead.
    from_disk: Plan | None = None
    introduction: Introduction | None = None


def foresee(outlook: Outlook, placement: Placement) -> Forecast:
    """Can take tenths of a second with many computers, so it is not for Qt's thread."""
    profile, sites = outlook.model.header.profile, outlook.sites
    matches = _matches(outlook, placement.rules)
    try:
        plan = outlook.plan(placement)
    except PacktrainError as error:
        introduction = better_with_introduction(profile, sites, placement, None)
        return Forecast(problem=worded(error.problem), matches=matches, introduction=introduction)
    if any(plan.loads_like(each) for each in outlook.running) and not plan.refusal:
        return Forecast(plan, is_running=True, matches=matches)
    return Forecast(
        plan,
        plan.refusal,
        reasons=reasons_for_idle_devices(profile, sites, placement, plan),
        matches=matches,
        from_disk=_from_disk(outlook, placement) if plan.refusal else None,
        introduction=better_with_introduction(profile, sites, placement, plan),
    )


def with_quick_figures(earlier: Forecast, outlook: Outlook, placement: Placement) -> Forecast:
    """Pricing a split takes a millisecond, so figures follow a drag. The sentences wait for `foresee`."""
    if placement.split:
        with contextlib.suppress(PacktrainError):
            plan = draft_plan(outlook.model.header.profile, outlook.sites, placement)
            return replace(earlier, plan=plan, is_running=False, reasons={})
    return earlier


def _from_disk(outlook: Outlook, placement: Placement) -> Plan | None:
    plan = outlook.plan(replace(placement, overflow=True))
    return None if plan.refusal else plan


def _matches(outlook: Outlook, rules: tuple[Rule, ...]) -> tuple[Override | str, ...]:
    """A bad rule is passed over, so that those after it still show what they match."""
    good: list[Rule] = []
    matches: list[Override | str] = []
    for rule in rules:
        try:
            matches.append(apply_rules(outlook.model.header.profile, [*good, rule], outlook.devices)[-1])
            good.append(rule)
        except PacktrainError as error:
            matches.append(worded(error.problem))
    return tuple(matches)
