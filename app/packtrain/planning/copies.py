"""Whether to share a copy of the model that another borrower has running, or to load one."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.planning.cost.pace import WORKLOADS, seconds_for
from packtrain.planning.placement import satisfies
from packtrain.planning.planner import SHORT_CONTEXT
from packtrain.planning.search.request import bias_against
from packtrain.planning.values.model import ModelProfile
from packtrain.planning.values.plan import Placement, Plan

ATTACH_S = 0.05
# A second copy on one computer takes a load and the memory again, so it must be this much faster.
WORTH_A_SECOND_COPY = 1.5


def attaching_to(copy: Plan) -> Plan:
    return replace(copy, cost=replace(copy.cost, load_s=ATTACH_S, transfer_bytes=0, transfer_s=0))


def plan_or_share(
    model: ModelProfile, placement: Placement, copies: Sequence[Plan], plan_load: Callable[[], Plan]
) -> Plan:
    """The plan for a new load, unless one of the copies has all that was asked for and is as good."""

    def seconds(plan: Plan) -> float:
        return seconds_for(plan, WORKLOADS[placement.goal]) * bias_against(plan.layout.runs_on)

    copy = min((each for each in copies if satisfies(model, each, placement)), key=seconds, default=None)
    if not copy:
        return plan_load()
    try:
        own = plan_load()
    except PacktrainError:  # such as for want of room in the store, which the copy does not need
        return attaching_to(copy)
    margin = WORTH_A_SECOND_COPY if own.layout.runs_on == copy.layout.runs_on else 1
    is_faster = seconds(own) * margin < seconds(copy)
    is_cramped = copy.options.context_length < min(SHORT_CONTEXT, own.options.context_length)
    return own if not own.refusal and (is_faster or is_cramped) else attaching_to(copy)


def how_to_share(copy: Plan) -> str:
    """For a refusal."""
    options = copy.options
    return (
        f"{copy.layout.runs_on} is running this model with a context of {options.context_length:,} and the "
        f"KV type {options.kv_type}. To share that copy, choose that type and leave the rest automatic."
    )
