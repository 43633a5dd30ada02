"""Where a Llama in a Python program goes: from addresses, names and patterns to the engine's handles."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from packtrain.engine import native
from packtrain.engine.devices import local_devices, local_handle, server_handles
from packtrain.engine.header import read_header
from packtrain.engine.paired import PairedComputer, lender_named, manifest_of
from packtrain.engine.socket_guard import guard_sockets
from packtrain.engine.tensor_names import exact_pattern
from packtrain.errors import PacktrainError
from packtrain.models.files import model_name, parts_of
from packtrain.network.held_server import HeldServer, Model, held_server
from packtrain.network.loopback import new_secret
from packtrain.network.plain import parse_server
from packtrain.planning.model import INPUT_TENSOR, OUTPUT_TENSOR, Tensor
from packtrain.planning.names import LOCAL, same_name
from packtrain.planning.plan import MAX_DEVICES
from packtrain.planning.rules import matching_tensors
from packtrain.planning.split import find_device
from packtrain.planning.values import CPU, Device
from packtrain.storage.chunks import ChunkFiles

if TYPE_CHECKING:
    from packtrain.engine.llama import Llama

_SPLIT_NONE, _SPLIT_TENSOR = 0, 3

_secret = new_secret()


class PlacementError(PacktrainError, ValueError):
    """The arguments do not fit the devices or the model."""


class Spread:
    """`devices` are in the order of `tensor_split`. The servers are held until `close`."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._resources = contextlib.ExitStack()
        self._servers: list[HeldServer | PairedComputer] = []
        self._here = local_devices()
        self._handles = {each.id: local_handle(each.name) for each in self._here}
        self._overridden: dict[str, str] = {}
        self.devices = _first_choice(self._here)

    @property
    def loss(self) -> PacktrainError | None:
        return next(filter(None, (each.loss for each in self._servers)), None)

    @property
    def has_paired(self) -> bool:
        return any(isinstance(each, PairedComputer) for each in self._servers)

    def add_server(self, name: str, model: Model) -> None:
        _guard_sockets()
        server: HeldServer | PairedComputer
        if contact := lender_named(name) if ":" not in name else None:
            server = self._resources.enter_context(contextlib.closing(PairedComputer(contact, _secret)))
            node = contact.name
        elif ":" in name or "." in name or same_name(name, "localhost"):
            address = parse_server(name)
            server, node = self._resources.enter_context(held_server(address, _secret)), str(address)
            server.models.add(model)
        else:
            raise PlacementError(
                f"No computer named '{name}' lends to this one", "pair with it first, or give a HOST:PORT"
            )
        if server in self._servers or any(each.node == node for each in self.devices):
            raise PlacementError(f"rpc_servers has {name} twice", "give each once")
        self._servers.append(server)
        devices = [replace(each, node=node) for each in server.devices]
        self.devices += devices
        if len(self.devices) > MAX_DEVICES:
            raise PlacementError(f"The engine takes {MAX_DEVICES} devices at most", "give fewer rpc_servers")
        self._handles |= zip((each.id for each in devices), server_handles(server.port.endpoint), strict=True)

    def options(self, given: dict[str, Any], overrides: Mapping[str, str | int]) -> dict[str, Any]:
        """Llama's options as they were given, checked and completed."""
        options = dict(given)
        if options.get("tensor_split") is not None:
            options["tensor_split"] = self._checked_split(options["tensor_split"])
        elif self._servers:
            # As in llama.cpp, the CPU here gets only what n_gpu_layers leaves to it.
            options["tensor_split"] = [
                0 if each.id == f"{LOCAL}/{CPU}" else each.free_bytes + 1 for each in self.devices
            ]
        if self._servers:
            options.setdefault("n_gpu_layers", -1)
            if options.get("split_mode") == _SPLIT_TENSOR:
                raise PlacementError("Servers cannot share a tensor", "use LLAMA_SPLIT_MODE_LAYER")
        used = self.devices
        if options.get("split_mode") == _SPLIT_NONE:
            main = options.get("main_gpu", 0)
            used = [] if main == -1 else [self._numbered(main, "main_gpu")]
        options["overrides"] = [self._override(*each, used) for each in overrides.items()]
        is_cpu_alone = len(self.devices) == 1 and not self.devices[0].is_gpu
        options["devices"] = [] if is_cpu_alone else [self._handles[each.id] for each in self.devices]
        return options

    def supply(self, dry: "Llama") -> None:
        """Every paired computer agrees to what the dry run needs before any is sent a weight."""
        manifest = manifest_of(self._parts)
        files = self._resources.enter_context(ChunkFiles(self._parts, manifest.chunks))
        paired = [each for each in self._servers if isinstance(each, PairedComputer)]
        by_handle = self._tensors_by_handle(dry)
        for computer in paired:
            handles = {each.name: self._handles[each.id] for each in computer.devices}
            tensors = [tensor for handle in handles.values() for tensor in by_handle[handle]]
            memory = {name: dry.memory_on(handle) for name, handle in handles.items()}
            computer.offer(model_name(self._path), manifest, files, tensors, memory)
        for computer in paired:
            computer.start_supplying()

    def close(self) -> None:
        self._resources.close()

    @functools.cached_property
    def _parts(self) -> list[Path]:
        return parts_of(self._path.absolute())

    @functools.cached_property
    def _tensors(self) -> list[Tensor]:
        return [each for part, path in enumerate(self._parts) for each in read_header(path, part).tensors]

    @property
    def _order(self) -> str:
        return ", ".join(each.id for each in self.devices)

    def _checked_split(self, split: Iterable[float]) -> list[float]:
        shares = [float(each) for each in split]
        if len(shares) != len(self.devices):
            raise PlacementError(
                f"tensor_split has length {len(shares)}, not {len(self.devices)}",
                f"give a share for each of {self._order}",
            )
        if not all(0 <= each < math.inf for each in shares) or not any(shares):
            raise PlacementError(f"tensor_split is {shares}", "give shares of 0 or more, and not all 0")
        return shares

    def _numbered(self, number: int, argument: str) -> Device:
        if number not in range(len(self.devices)):
            raise PlacementError(f"{argument} has no device {number!r}", f"count from 0 along {self._order}")
        return self.devices[number]

    def _override(self, pattern: str, wanted: str | int, used: list[Device]) -> tuple[str, int]:
        if not isinstance(wanted, str):
            device = self._numbered(wanted, "tensor_overrides")
        else:
            is_local = any(same_name(wanted, each.name) for each in self._here)
            choices = [*self.devices, *(each for each in self._here if each not in self.devices)]
            device = find_device(f"{LOCAL}/{wanted}" if is_local else wanted, choices)
        if device not in used and device.id != f"{LOCAL}/{CPU}":
            raise PlacementError(f"{device.id} is not among this model's devices", "override to another")
        names = matching_tensors(pattern, (each.name for each in self._tensors))
        if not names:
            raise PlacementError(
                f"The override '{pattern}' matches no tensor", f"names look like {self._tensors[-1].name}"
            )
        self._overridden = dict.fromkeys(names, device.id) | self._overridden
        return exact_pattern(names), self._handles[device.id]

    def _tensors_by_handle(self, dry: "Llama") -> dict[int, list[Tensor]]:
        layers, output = dry.layer_devices(), dry.output_device()
        has_own_output = any(each.name == OUTPUT_TENSOR for each in self._tensors)
        found: dict[int, list[Tensor]] = defaultdict(list)
        for tensor in self._tensors:
            if device_id := self._overridden.get(tensor.name):
                found[self._handles[device_id]].append(tensor)
            elif tensor.layer is not None and tensor.layer < len(layers):
                found[layers[tensor.layer]].append(tensor)
            elif tensor.layer is None and not (tensor.name == INPUT_TENSOR and has_own_output):
                found[output].append(tensor)
        return found


def _first_choice(here: Sequence[Device]) -> list[Device]:
    """As in llama.cpp, an integrated GPU counts only where there is no other."""
    for kind in (native.DEVICE_GPU, native.DEVICE_INTEGRATED_GPU):
        if gpus := [each for each in here if native.device_type(local_handle(each.name)) == kind]:
            return gpus
    return [each for each in here if not each.is_gpu]


@functools.cache
def _guard_sockets() -> None:
    guard_sockets(_secret)
