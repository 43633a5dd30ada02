"""Loads one model in one way, as any load would, and sees what it does."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import psutil

from packtrain.errors import PacktrainError
from packtrain.node.checkup.comparing import (
    PROGRAM_BYTES,
    Comparison,
    compare_gpu_memory,
    compare_logits,
    compare_ram,
    compare_speeds,
)
from packtrain.node.loading.loaded_model import LoadedModel
from packtrain.node.loading.model_state import ActiveModel
from packtrain.node.node import Node
from packtrain.node.replies.benchmark import time_model
from packtrain.planning.values.computers import Device
from packtrain.planning.values.plan import Placement
from packtrain.processes.probe import list_devices
from packtrain.processes.roles import CHILD_FLAG, Role
from packtrain.protocol.runner import Generate, Inspection, Token
from packtrain.protocol.sampling import Sampling

# Ids that every generated model has. A batch of this many takes the kernels for prompts, on any back end.
PROMPT = tuple(300 + 37 * position % 1700 for position in range(96))
SINGLE_TOKENS = 3
# Timed for about this long, within these numbers of tokens.
PROMPT_S, PROMPT_TOKENS = 3.0, (64, 1024)
REPLY_S, REPLY_TOKENS = 1.5, (8, 128)


@contextlib.asynccontextmanager
async def loaded(node: Node, path: Path, placement: Placement) -> AsyncIterator[LoadedModel]:
    node.manager.policy.recovers = False
    try:
        await node.manager.load(await node.manager.plan(str(path), placement))
        yield node.manager.require_model()
    finally:
        await node.manager.eject()


async def inspect(model: LoadedModel) -> list[Inspection]:
    """What the runner sees after a prompt, and after each of the single tokens that follow it."""
    messages: list[object] = []
    for length in range(len(PROMPT) - SINGLE_TOKENS, len(PROMPT) + 1):
        sampling = Sampling(0, max_tokens=1, endless=True)
        request = Generate((), sampling, may_trim=False, prompt=PROMPT[:length], inspect=True)
        messages += await model.generate_once(request)
    return [each.inspection for each in messages if isinstance(each, Token) and each.inspection]


async def try_model(
    node: Node,
    path: Path,
    placement: Placement,
    device: Device,
    reference: Sequence[bytes],
    note: Callable[[Comparison], object],
) -> ActiveModel:
    """Loads and judges a model. `reference` has the CPU's logits. Each comparison is noted at once."""
    before = await _as_it_is_now(device)
    async with loaded(node, path, placement) as tried:
        model = tried.require_runner().model
        logits = [each.logits for each in await inspect(tried)]
        if reference:
            note(compare_logits(logits, reference))
        cost = model.plan.cost
        prompt_tokens = _within(PROMPT_S * cost.prompt_tokens_per_s, *PROMPT_TOKENS)
        if device.is_gpu:
            # A driver compiles each kernel at its first use, and long prompts have their own.
            await time_model(tried, prompt_tokens, 2, 1, learn=False)
        tokens = _within(REPLY_S * cost.tokens_per_s, *REPLY_TOKENS)
        timings = await time_model(tried, prompt_tokens, tokens, 1, learn=False)
        for comparison in compare_speeds(cost, timings, model.load_s):
            note(comparison)
        # Last, since a driver takes its scratch memory only when it first needs it.
        if device.is_gpu:
            note(await _gpu_memory(tried, model, before))
        else:
            confirmed = sum(each.confirmed.total for each in model.placed)
            note(compare_ram(confirmed, _resident_bytes(), model.header.size_bytes))
        return model


async def _gpu_memory(tried: LoadedModel, model: ActiveModel, before: Device) -> Comparison:
    # A split has the device twice: in the runner, and in the lender's worker.
    confirmed = {
        each.id: each.confirmed.total for each in model.placed if each.id.endswith(f"/{before.name}")
    }
    if before.sees_other_processes:
        now = await _as_it_is_now(before)
        taken = before.free_bytes + before.reserve_bytes - now.free_bytes - now.reserve_bytes
        return compare_gpu_memory(sum(confirmed.values()), taken, before.reserve_bytes * len(confirmed))
    own = f"{model.plan.layout.runs_on}/{before.name}"
    whose = (
        " in the runner (the driver tells of no other process)" if len(confirmed) > 1 else " in the runner"
    )
    taken = (await inspect(tried))[-1].taken_bytes[own]
    # With unified memory nothing is kept back, and Metal counts all of the file that it maps.
    allowed = model.header.size_bytes + PROGRAM_BYTES if before.uses_ram else before.reserve_bytes
    return compare_gpu_memory(confirmed[own], taken, allowed, whose)


async def _as_it_is_now(device: Device) -> Device:
    inventory = await list_devices()
    for each in inventory.devices:
        if each.name == device.name:
            return each
    raise PacktrainError(f"{device.name} has gone", "check its driver", detail=" ".join(inventory.problems))


def _resident_bytes() -> list[int]:
    """Of each process that holds a part of the model."""
    commands = [[CHILD_FLAG, role] for role in (Role.RUNNER, Role.WORKER)]
    sizes = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[-2:] in commands:
                sizes.append(process.memory_info().rss)
    return sizes


def _within(count: float, least: int, most: int) -> int:
    return max(least, min(int(count), most))
