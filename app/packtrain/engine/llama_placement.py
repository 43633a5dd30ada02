"""Where a Llama in a Python program goes: from addresses, names and patterns to the engine's handles."""

import contextlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from packtrain.engine.native import bindings
from packtrain.engine.native.devices import local_devices, local_handle
from packtrain.engine.native.gguf_header import read_header
from packtrain.engine.native.model import EngineModel
from packtrain.engine.remote.devices import RemoteDevices, RemoteNode
from packtrain.engine.remote.paired import PairedNode
from packtrain.engine.remote.shared_stock import ServerUser, SharedStockNode
from packtrain.errors import PacktrainError
from packtrain.models.files import model_name, parts_of
from packtrain.models.library import Library
from packtrain.network.paired_link import look_up
from packtrain.network.stock.link import parse_server
from packtrain.planning.cost.route import route
from packtrain.planning.values.computers import CPU, Device
from packtrain.planning.values.model import LayerState, ModelProfile, Tensor, WorkBuffer
from packtrain.planning.values.names import LOCAL, is_server, same_name
from packtrain.planning.values.plan import MAX_DEVICES, Layout, Override, Stage
from packtrain.planning.values.rules import matching_tensors
from packtrain.planning.values.split import find_device
from packtrain.protocol.content import Manifest
from packtrain.storage.database import Database
from packtrain.storage.home import Home
from packtrain.storage.peers import Peer, Peers
from packtrain.system.loop_thread import run_blocking

log = logging.getLogger(__name__)

_SPLIT_NONE, _SPLIT_TENSOR = 0, 3


class PlacementError(PacktrainError, ValueError):
    """The arguments do not fit the devices or the model."""


class LlamaPlacement:
    """Turns one Llama's arguments into the engine's. `devices` are in the order of `tensor_split`."""

    def __init__(self, path: str, remote: RemoteDevices) -> None:
        self._path = Path(path)
        self._remote = remote
        self._here = local_devices()
        self._handles = {each.id: local_handle(each.name) for each in self._here}
        self._overrides: list[Override] = []
        self._has_paired = False
        self.devices = _first_choice(self._here)

    def add_server(self, name: str, model: ServerUser) -> None:
        """Connects to one of `rpc_servers`, and takes all its devices."""
        node: RemoteNode
        if not is_server(name) and (peer := _lender_named(name)):
            lender, devices = look_up(Home.open(), peer.contact)
            # With no plan, the lease starts with no memory, and grows.
            node = PairedNode(lender, {each.name: 0 for each in devices}, self._log_loss)
            known_as, self._has_paired = lender.name, True
        elif is_server(name) or "." in name or same_name(name, "localhost"):
            address = parse_server(name)
            node = SharedStockNode.join(address, model)
            known_as, devices = str(address), node.devices
        else:
            raise PlacementError(
                f"No computer named '{name}' lends to this one", "pair with it first, or give a HOST:PORT"
            )
        if known_as in self._remote.nodes or node in self._remote.nodes.values():
            node.close()
            raise PlacementError(f"rpc_servers has {name} twice", "give each once")
        self._handles |= self._remote.add(known_as, node)
        self.devices += (replace(each, node=known_as) for each in devices)
        if len(self.devices) > MAX_DEVICES:
            raise PlacementError(f"The engine takes {MAX_DEVICES} devices at most", "give fewer rpc_servers")

    def options(self, given: dict[str, Any], overrides: Mapping[str, str | int]) -> dict[str, Any]:
        """Llama's options as they were given, checked and completed."""
        options = dict(given)
        if options.get("tensor_split") is not None:
            options["tensor_split"] = self._checked_split(options["tensor_split"])
        elif self._remote.nodes:
            # As in llama.cpp, the CPU here gets only what n_gpu_layers leaves to it.
            options["tensor_split"] = [
                0 if each.id == f"{LOCAL}/{CPU}" else each.free_bytes + 1 for each in self.devices
            ]
        if self._remote.nodes:
            options.setdefault("n_gpu_layers", -1)
            if options.get("split_mode") == _SPLIT_TENSOR:
                raise PlacementError("Servers cannot share a tensor", "use LLAMA_SPLIT_MODE_LAYER")
        used = self.devices
        if options.get("split_mode") == _SPLIT_NONE:
            main = options.get("main_gpu", 0)
            used = [] if main == -1 else [self._numbered(main, "main_gpu")]
        self._overrides = [self._override(*each, used) for each in overrides.items()]
        options["overrides"] = [(each.tensors, self._handles[each.device.id]) for each in self._overrides]
        is_cpu_alone = len(self.devices) == 1 and not self.devices[0].is_gpu
        options["devices"] = [] if is_cpu_alone else [self._handles[each.id] for each in self.devices]
        return options

    def supply(self, options: dict[str, Any]) -> None:
        """Makes a dry run with the completed options, to offer the paired computers their weights."""
        if not self._has_paired or options.get("vocab_only"):
            return
        by_handle = {self._handles[each.id]: each for each in (*self._here, *self.devices)}
        quietly: dict[str, Any] = {**options, "lora_path": None, "use_mlock": False, "verbose": False}
        with contextlib.closing(EngineModel(str(self._path), dry=True, all_outputs=True, **quietly)) as dry:
            stages = tuple(Stage(by_handle[each], 1) for each in dry.layer_devices())
            output = by_handle[dry.output_device()]
            memory = dry.memory_needed({each.id: self._handles[each.id] for each in self.devices})
        # The engine takes a tensor's first override, and a layout its last.
        layout = Layout(self._here[-1], stages, output, tuple(reversed(self._overrides)))
        # Of a profile, a route needs only the tensors and the number of layers.
        model = ModelProfile(
            self._tensors, (LayerState(),) * len(stages), WorkBuffer(), WorkBuffer(), 1, 1, 1
        )
        name, paths = model_name(self._path), tuple(map(str, self._parts))
        self._remote.supply(name, paths, run_blocking(_manifest(paths)), route(model, layout), memory)

    def _log_loss(self, error: PacktrainError) -> None:
        """Once weights move, the engine may be about to abort without saying why. Before, it is raised."""
        if self._remote.is_supplying:
            log.error("%s", error)

    @cached_property
    def _parts(self) -> list[Path]:
        return parts_of(self._path.absolute())

    @cached_property
    def _tensors(self) -> tuple[Tensor, ...]:
        return tuple(each for n, path in enumerate(self._parts) for each in read_header(path, n).tensors)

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

    def _override(self, pattern: str, wanted: str | int, used: list[Device]) -> Override:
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
        return Override(device, tuple(names), 0)


def _first_choice(here: Sequence[Device]) -> list[Device]:
    """The GPUs, or else the CPU. As in llama.cpp, an integrated GPU counts only where there is no other."""
    for kind in (bindings.DEVICE_GPU, bindings.DEVICE_INTEGRATED_GPU):
        if gpus := [each for each in here if bindings.device_type(local_handle(each.name)) == kind]:
            return gpus
    return [each for each in here if not each.is_gpu]


def _lender_named(name: str) -> Peer | None:
    with contextlib.closing(Database(Home.open().database)) as database:
        peers = Peers(database).all()
    return next((each for each in peers if (each.lends or each.offers) and same_name(name, each.name)), None)


async def _manifest(paths: tuple[str, ...]) -> Manifest:
    """The hashes of the model's chunks. The files are read only the first time."""
    home = Home.open()
    with contextlib.closing(Database(home.database)) as database:
        return await Library(home, database).manifest(paths, lambda progress: None)
