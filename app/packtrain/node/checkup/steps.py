"""The child that makes the full check. Its nodes know nothing of the user's, and stay on loopback."""

import asyncio
import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.models.generated import GeneratedShape, write_model
from packtrain.network.addresses import LOOPBACK
from packtrain.node.checkup.clearing import clear_away
from packtrain.node.checkup.comparing import Comparison
from packtrain.node.checkup.lending import LENDER, at_home, lender_of, remember_speeds
from packtrain.node.checkup.sizing import DENSE, WITH_EXPERTS, choose_shape, describe_shape
from packtrain.node.checkup.trial import inspect, loaded, try_model
from packtrain.node.doctor import describe_engine, gpu_findings
from packtrain.node.loading.model_state import ActiveModel
from packtrain.node.node import Node
from packtrain.planning.values.computers import Device
from packtrain.planning.values.names import LOCAL
from packtrain.planning.values.plan import Placement
from packtrain.planning.values.rules import with_attention_on
from packtrain.processes.gpu_switch import make_way
from packtrain.processes.parent import Parent
from packtrain.processes.probe import check_device, measure_device
from packtrain.protocol.checkup import Checkup, StepResult
from packtrain.protocol.engine import Inventory, Measured
from packtrain.protocol.framing import Message, Progress
from packtrain.protocol.gate import Acknowledged
from packtrain.sharing.device_speeds import TOO_FULL, blame_on_driver, is_too_full
from packtrain.storage.home import Home
from packtrain.system.machine import default_threads
from packtrain.system.tasks import first_of, in_steps
from packtrain.units import format_size

log = logging.getLogger(__name__)

CONTEXT = 4096
# The known answer and the speeds; then for each model its writing, the CPU's answers, and each way.
GPU_STEPS, CPU_STEPS = 2 + 5 + 3, 2 + 5


def run_checkup(parent: Parent) -> None:
    request = parent.receive(Checkup)
    folder = Path(request.folder)

    async def run() -> None:
        loop, orphaned = asyncio.get_running_loop(), asyncio.Event()
        parent.watch(on_gone=lambda: loop.call_soon_threadsafe(orphaned.set))

        async def check(home: Home) -> None:
            async with Node(home, lambda event: None) as node:
                node.change_settings(name="borrower")
                await Steps(node, request, send).take_all()
            send(Acknowledged())

        def send(message: Message) -> None:
            # Writing to a parent that has died would end this process before it had cleared up.
            if not orphaned.is_set():
                parent.send(message)

        with at_home(folder / "borrower") as home:
            await first_of(check(home), orphaned.wait())
        await orphaned.wait()

    _keep_apart(folder)
    asyncio.new_event_loop().run_until_complete(run())
    # Only a parent that was killed leaves this to us.
    clear_away(psutil.Process().children(recursive=True), folder)


def _keep_apart(folder: Path) -> None:
    """Holds for this process and all that it starts."""
    interfaces = psutil.net_if_addrs().items()
    loopback = next(
        (name for name, found in interfaces if any(each.address == LOOPBACK for each in found)), ""
    )
    if not loopback:
        raise PacktrainError(f"No network interface has the address {LOOPBACK}", "bring loopback up")
    os.environ.update(PACKTRAIN_INTERFACES=loopback, PACKTRAIN_OTHER_APPS="0", TMPDIR=str(folder))
    tempfile.tempdir = str(folder)


@dataclass
class Notes:
    """A StepResult while it is being made. One with nothing to say is not sent."""

    is_fine: bool = True
    lines: list[str] = field(default_factory=list)
    error: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)

    def add(self, comparison: Comparison) -> None:
        self.is_fine &= comparison.is_fine
        self.lines.append(comparison.line)
        self.figures |= comparison.figures


class Steps:
    """The steps of one full check. Each sends its result as it ends."""

    def __init__(self, node: Node, request: Checkup, send: Callable[[Message], None]) -> None:
        self._node = node
        self._request = request
        self._send = send
        self._folder = Path(request.folder)
        self._taken = self._planned = 0
        self._doing = ""

    async def take_all(self) -> None:
        self._send(Progress("Looking for devices", 0))
        listed = await self._node.local.refresh()
        self._send(StepResult("Engine", True, (describe_engine(listed),)))
        for each in gpu_findings(listed):
            self._send(StepResult(each.subject, each.is_fine, error=each.text))
        measured = await self._measure_all(listed)
        for device in measured.devices:
            here, there = device.id, f"{LENDER}/{device.name}"
            ways = {
                "here": _on(here),
                "split": _on(here, there),
                "run there": _on(there, run_on=LENDER),
            }
            await self._try_model(device, measured, DENSE, ways)
            if device.is_gpu:
                in_ram = with_attention_on(_on(here), device, measured.cpu)
                await self._try_model(device, measured, WITH_EXPERTS, {"experts in RAM": in_ram})

    async def _measure_all(self, listed: Inventory) -> Inventory:
        """Less those that fail. If all the GPUs do, the next back end is tried, as in any load."""
        self._planned += sum(GPU_STEPS if each.is_gpu else CPU_STEPS for each in listed.devices)
        cpu = await self._measure(listed.cpu)
        while True:
            gpus = [each for each in listed.devices if each.is_gpu]
            sound = [found for each in gpus if (found := await self._measure(each))]
            if sound or not gpus or not make_way(gpus[0].name, listed.backends):
                break
            listed = await self._node.local.refresh()
        # GPUs first, for whoever does not wait for the end.
        measured = replace(listed, devices=(*sound, *filter(None, [cpu])), cpu=cpu or listed.cpu)
        # Also of those that failed, or each load would try them again.
        remember_speeds(self._node.home, listed, (*listed.devices, *measured.devices))
        return measured

    async def _measure(self, device: Device) -> Device | None:
        async with self._step(device.name, f"Checking that {device.name} computes correctly") as notes:
            notes.lines.append(_describe_device(device))
            if is_too_full(device):
                raise PacktrainError(TOO_FULL)
            try:
                await check_device(device.name)
            except PacktrainError as error:
                # The engine's own last words follow, for whoever reads the report.
                notes.lines += filter(None, [blame_on_driver(device, error)])
                raise
            notes.lines.append("It gives the known answer.")
        if not notes.is_fine:
            return None
        async with self._step(f"{device.name}, speeds", f"Measuring {device.name}") as notes:
            measured = await measure_device(device.name, default_threads(), self._advance)
            _note_speeds(measured, notes)
        return replace(device, profile=measured.profile) if notes.is_fine else None

    async def _try_model(
        self,
        device: Device,
        measured: Inventory,
        shapes: tuple[GeneratedShape, ...],
        ways: dict[str, Placement],
    ) -> None:
        path = self._folder / f"generated-{self._taken}.gguf"
        async with self._step(f"{device.name}, model", f"Writing a model for {device.name}") as writing:
            free_disk = shutil.disk_usage(self._folder).free
            shape = choose_shape(shapes, device, measured.cpu, free_disk, self._request.most_model_bytes)
            await in_steps(write_model(path, shape), lambda fraction: None)
        reference: list[bytes] = []
        if writing.is_fine:
            async with (
                self._step(f"{device.name}, the CPU's answers", "Asking the CPU for its answers"),
                loaded(self._node, path, _on(measured.cpu.id)) as on_cpu,
            ):
                reference = [each.logits for each in await inspect(on_cpu)]
        for way, placement in ways.items() if writing.is_fine else ():
            async with (
                self._step(f"{device.name}, {way}", f"Trying {device.name}: {way}") as notes,
                contextlib.AsyncExitStack() as stack,
            ):
                notes.lines.append(f"A model of {describe_shape(shape)}.")
                if any(name.startswith(f"{LENDER}/") for name, _ in placement.split):
                    home = self._folder / f"{LENDER}-{self._taken}"
                    await stack.enter_async_context(lender_of(device, self._node, measured, home))
                model = await try_model(
                    self._node, path, placement, device, reference, partial(self._note, notes)
                )
                notes.details += _describe_load(model)
        with contextlib.suppress(OSError):  # Windows keeps a file that a hung process has mapped
            path.unlink()

    @contextlib.asynccontextmanager
    async def _step(self, subject: str, doing: str) -> AsyncIterator[Notes]:
        """Whatever goes wrong in it is its outcome, and the next step is taken."""
        notes, deadline_s = Notes(), self._request.deadline_s
        self._doing = doing
        try:
            async with asyncio.timeout(None) as self._deadline:
                self._advance(0)
                yield notes
        except TimeoutError:
            notes.error = (
                f"It made no headway for {deadline_s:.0f} s; check the driver, and close other programs."
            )
        except PacktrainError as error:
            notes.error = str(error)
        except Exception as error:
            log.exception("%s failed", subject)
            notes.error = f"It failed unexpectedly, with {type(error).__name__}: {error}"
        self._taken += 1
        notes.is_fine &= not notes.error
        if notes.lines or notes.error:
            lines, details = tuple(notes.lines), tuple(notes.details)
            self._send(StepResult(subject, notes.is_fine, lines, notes.error, notes.figures, details))

    def _note(self, notes: Notes, comparison: Comparison) -> None:
        notes.add(comparison)
        self._advance(0.5)

    def _advance(self, fraction: float) -> None:
        """Within the step that is being taken, whose deadline starts again."""
        self._deadline.reschedule(asyncio.get_running_loop().time() + self._request.deadline_s)
        self._send(Progress(self._doing, min((self._taken + fraction) / self._planned, 1)))


def _on(*device_ids: str, run_on: str = LOCAL) -> Placement:
    return Placement(tuple((each, 1) for each in device_ids), run_on=run_on, context_length=CONTEXT)


def _describe_device(device: Device) -> str:
    kept = f", and {format_size(device.reserve_bytes)} kept back" if device.reserve_bytes else ""
    free, total = format_size(device.free_bytes), format_size(device.total_bytes)
    kind = " of RAM" if device.uses_ram else ""
    return f"{device.description}: {free} free of {total}{kind}{kept}."


def _note_speeds(measured: Measured, notes: Notes) -> None:
    profile = measured.profile
    notes.lines.append(
        f"It reads {format_size(profile.weight_bytes_per_s)} of weights a second for replies, "
        f"and works through {profile.prompt_parameters_per_s / 1e9:,.1f} billion a second for prompts."
    )
    if measured.was_disturbed:
        notes.lines.append("Other programs kept the computer busy, so these and the predictions are rough.")
    fields = msgspec.structs.asdict(profile).items()
    notes.figures = {name: value for name, value in fields if isinstance(value, float)}
    notes.details = [f"{name}: {_rounded(msgspec.to_builtins(value))}" for name, value in fields]


def _rounded(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_rounded(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_rounded, value))})"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _describe_load(model: ActiveModel) -> list[str]:
    lines = [f"options: {_rounded(msgspec.to_builtins(model.plan.options))}"]
    for each in model.placed:
        sizes = {"planned": model.plan.memory[each.id], "confirmed": each.confirmed, "loaded": each.memory}
        shown = (
            f"{name} {' + '.join(map(format_size, msgspec.structs.astuple(use)))}"
            for name, use in sizes.items()
        )
        lines.append(f"{each.id}, {len(each.layers)} layers (weights + context + work): {'; '.join(shown)}")
    return lines
