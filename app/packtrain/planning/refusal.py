"""Why a model does not fit, and what would make it. Each remedy is tried before it is offered."""

import bisect
import math

from msgspec.structs import replace

from packtrain.errors import PacktrainError, Problem
from packtrain.planning.search.layout_picker import LayoutPicker
from packtrain.planning.search.request import PlanRequest
from packtrain.planning.values.computers import CPU, Device, LinkProfile, Site
from packtrain.planning.values.names import LOCAL
from packtrain.planning.values.plan import Placement, Plan
from packtrain.units import GB, MB, format_size

# Those that are suggested, and that the loader lists.
CONTEXTS = [1 << power for power in range(8, 25)]
# No computer can have this name.
_NEWCOMER = "another=computer"
_GROWTH = 1.5


def explain_refusal(picker: LayoutPicker, plan: Plan) -> Problem:
    request, short, context = picker.request, picker.shortfalls(plan), plan.options.context_length
    remedies = []
    if shorter := _longest_context(picker, below=context):
        remedies.append(f"a context of {shorter:,} tokens")
    smaller_cache = replace(request.placement, kv_type="q8_0")
    if request.placement.kv_type == "f16" and _fits(request, request.sites, smaller_cache, context):
        remedies.append("an 8-bit KV cache")
    one_slot = replace(request.placement, parallel=1)
    if plan.options.slots > 1 and _fits(request, request.sites, one_slot, context):
        remedies.append("fewer replies at once")
    if name := next((each.name for each in request.sites if _fits_with_ram_of(each, request, context)), None):
        remedies.append(f"{name}'s CPU and RAM shared too")
    automatic = replace(request.placement, split=(), rules=())
    is_manual = automatic != request.placement
    if is_manual and _fits(request, request.sites, automatic, context):
        remedies.append("the automatic split")
    elif size := _memory_to_add(request, automatic, plan, sum(short.values())):
        remedies.append(
            f"{'the automatic split and ' * is_manual}another computer with {format_size(size)} free"
        )
    devices = {each.id: each for each in plan.layout.devices}
    problem = " and ".join(_how_short(devices[device_id], size) for device_id, size in short.items())
    way_out = (
        f"it would with {', or '.join(remedies)}" if remedies else "free memory there, or try a smaller one"
    )
    return Problem(f"The model does not fit: {problem}", way_out)


def _how_short(device: Device, size: int) -> str:
    """Closing programs does not help where a limit is what binds."""
    if device.allowance_bytes is None or device.allowance_bytes > device.free_bytes:
        return f"{device.id} is {format_size(size)} short"
    whose = "your" if device.is_local else "its owner's"
    return f"{device.id} is {format_size(size)} short under {whose} limit"


def _longest_context(picker: LayoutPicker, below: int) -> int | None:
    contexts = [each for each in CONTEXTS if each < below]
    if not contexts or not picker.fits(contexts[0]):
        return None
    return contexts[bisect.bisect_left(contexts, True, lo=1, key=lambda each: not picker.fits(each)) - 1]


def _fits_with_ram_of(site: Site, request: PlanRequest, context: int) -> bool:
    if not site.withholds_cpu:
        return False
    sites = tuple(each.with_cpu_offered() if each is site else each for each in request.sites)
    return _fits(request, sites, request.placement, context)


def _memory_to_add(request: PlanRequest, placement: Placement, plan: Plan, missing: int) -> int | None:
    """None if no computer would help, as when the runner's own node is what is short."""
    # It needs a work buffer too, and takes whole layers.
    overhead = (
        max(each.work for each in plan.memory.values()) + request.model.size_bytes // request.model.layers
    )
    everything = sum(each.total for each in plan.memory.values()) + overhead
    size = missing + overhead
    while True:
        size = _rounded_up(min(size, everything))
        if _fits(request, _with_newcomer(request, size), placement, plan.options.context_length):
            return size
        if size >= everything:
            return None
        size = int(size * _GROWTH)


def _rounded_up(size: int) -> int:
    """To a figure that is shown exactly."""
    step = GB / 10 if size > 999 * MB else MB
    return int(math.ceil(size / step) * step)


def _with_newcomer(request: PlanRequest, size: int) -> tuple[Site, ...]:
    """Paired with this computer, or introduced to the one that has the file."""
    holder = request.site(LOCAL).holder
    cpu = Device(CPU, "", size, size, uses_ram=True, node=_NEWCOMER)
    return (
        *(
            replace(site, links=site.links | {_NEWCOMER: LinkProfile()})
            if site.name in (LOCAL, holder)
            else site
            for site in request.sites
        ),
        Site(_NEWCOMER, (cpu,), cpu, holder=holder, missing_bytes=request.model.size_bytes),
    )


def _fits(request: PlanRequest, sites: tuple[Site, ...], placement: Placement, context: int) -> bool:
    try:
        return LayoutPicker(PlanRequest(request.model, sites, placement)).fits(context)
    except PacktrainError:
        return False
