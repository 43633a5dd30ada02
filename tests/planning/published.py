"""Real GPUs and Macs, with speeds from one published result each, and the cost model's errors on the rest."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from packtrain.models.catalogue import catalogue
from packtrain.models.shape import Attention, Experts, ModelShape
from packtrain.planning.cost.pace import Pace
from packtrain.planning.cost.speed import TOKEN_S, break_down
from packtrain.planning.values.computers import DeviceProfile, Site
from packtrain.planning.values.names import LOCAL
from packtrain.planning.values.plan import Layout, Override, Stage
from packtrain.units import GB
from tests.planning.pools import cpu, gpu

AIM = 0.25
# llama-bench's usual 128 tokens are this deep on average.
REPLY_DEPTH = 64


class Habits(NamedTuple):
    """What Packtrain measures on a device, but one result cannot tell. Fitted for each back end."""

    layer_s: float
    # The cache's speeds, beside `weight_bytes_per_s` and `prompt_parameters_per_s`.
    state_share: float
    prompt_state_share: float


HABITS = {
    "CUDA": Habits(4e-5, 0.91, 3.5),
    "Metal": Habits(1.2e-4, 0.46, 1.25),
    "Vulkan": Habits(5.7e-5, 0.76, 0.8),
}


def _gpt_oss(layers, experts):
    whole, window = Attention(64, 8, 64), Attention(64, 8, 64, window=128)
    return ModelShape(layers, 2880, 0, 201088, 131072, whole, 2, window, Experts(experts, 4, 2880))


# Beside the catalogue's. A test checks them against published counts of parameters.
SHAPES = {
    "gpt-oss 20B": _gpt_oss(24, 32),
    "gpt-oss 120B": _gpt_oss(36, 128),
    "Gemma 3 4B": ModelShape(
        34, 2560, 10240, 262144, 131072, Attention(8, 4, 256), 6, Attention(8, 4, 256, 1024), is_tied=True
    ),
    "Llama 2 7B": ModelShape(32, 4096, 11008, 32000, 65536, Attention(32, 32, 128)),
    "Llama 3 8B": ModelShape(32, 4096, 14336, 128256, 8192, Attention(32, 8, 128)),
    "Llama 3 70B": ModelShape(80, 8192, 28672, 128256, 8192, Attention(64, 8, 128)),
    "Qwen2.5 7B": ModelShape(28, 3584, 18944, 152064, 131072, Attention(28, 4, 128)),
    "Qwen3 14B": ModelShape(40, 5120, 17408, 151936, 32768, Attention(40, 8, 128)),
    "Qwen3 30B-A3B": ModelShape(
        48, 2048, 0, 151936, 262144, Attention(32, 4, 128), experts=Experts(128, 8, 768)
    ),
}


class File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    shape: str
    size: float = 0
    bits: tuple[float, float] | None = None


class Result(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    file: str
    tg: float | None = None
    pp: float | None = None
    prompt: int = 512
    batch: int = 512
    # Tokens that were in the context already.
    depth: int = 0
    # Each counts from the first layer.
    layers_in_ram: int = 0
    experts_in_ram: int = 0

    @property
    def uses_ram(self):
        return bool(self.layers_in_ram or self.experts_in_ram)


class Published(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    backend: str
    sources: tuple[str, ...]
    results: tuple[Result, ...]
    # Whether constants were fitted to its results.
    is_fitted: bool = False

    @property
    def given(self):
        """The results that its speeds are worked out from: one for the GPU, and perhaps one for RAM."""
        return [self.results[0], *[each for each in self.results if each.uses_ram][:1]]


class _Data(msgspec.Struct):
    devices: list[Published]
    files: dict[str, File]


class Error(NamedTuple):
    device: Published
    result: Result
    # "tg" or "pp".
    kind: str
    predicted: float

    @property
    def share(self):
        return self.predicted / getattr(self.result, self.kind) - 1


_DATA = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Data)
DEVICES = {each.name: each for each in _DATA.devices}


@functools.cache
def model_profile(name):
    file = _DATA.files[name]
    shapes = {each.title: each.shape for each in catalogue()} | SHAPES
    profile = shapes[file.shape].profile(int(file.size * GB))
    if not file.bits:
        return profile
    sizes = [math.ceil(each.parameters * file.bits[not each.is_expert] / 8) for each in profile.tensors]
    tensors = (replace(each, size=size) for each, size in zip(profile.tensors, sizes, strict=True))
    return replace(profile, tensors=tuple(tensors))


def gpu_profile(name):
    """Of one of DEVICES. It has an upload rate only if a result with weights in RAM was published."""
    return _profiles(DEVICES[name])[0]


def cpu_profile(name):
    """Of the computer around that GPU. Only its speed for generating tokens is known."""
    return _profiles(DEVICES[name])[1]


def errors(devices=None):
    """For every figure but those that the speeds were worked out from."""
    found = []
    for device in devices or DEVICES.values():
        profiles = _profiles(device)
        for result in (each for each in device.results if each not in device.given):
            for kind, seconds in zip(("tg", "pp"), _pace(result, *profiles), strict=True):
                if getattr(result, kind):
                    found.append(Error(device, result, kind, 1 / seconds))
    return found


def _profiles(device):
    habits, (on_gpu, *in_ram) = HABITS[device.backend], device.given

    def card(bytes_per_s, parameters_per_s):
        state, prompt_state = bytes_per_s * habits.state_share, parameters_per_s * habits.prompt_state_share
        return DeviceProfile(habits.layer_s, bytes_per_s, state, parameters_per_s, prompt_state)

    def host(bytes_per_s):
        return DeviceProfile(weight_bytes_per_s=bytes_per_s, state_bytes_per_s=bytes_per_s / 2)

    alone = card(*_rates(on_gpu, lambda rate: (card(rate, rate), DeviceProfile())))
    if not in_ram:
        return alone, DeviceProfile()
    ram, upload = _rates(in_ram[0], lambda rate: (replace(alone, upload_bytes_per_s=rate), host(rate)))
    return replace(alone, upload_bytes_per_s=upload), host(ram)


def _rates(result, profiles_at):
    """The rates that give a result's two figures. Each of the times is a constant plus work over the rate."""
    first, second = (_pace(result, *profiles_at(rate)) for rate in (GB, 2 * GB))
    return [
        2 * (slow - fast) * GB / (1 / published - (2 * fast - slow))
        for slow, fast, published in zip(first, second, (result.tg, result.pp), strict=True)
    ]


def _pace(result, gpu_speeds, cpu_speeds):
    model, card, host = model_profile(result.file), gpu(1, profile=gpu_speeds), cpu(1, profile=cpu_speeds)
    stages = (Stage(host, result.layers_in_ram), Stage(card, model.layers - result.layers_in_ram))
    moved = [
        each for layer in model.layer_tensors[: result.experts_in_ram] for each in layer if each.is_expert
    ]
    rules = (Override(host, tuple(each.name for each in moved), 0),) if moved else ()
    layout = Layout(host, tuple(each for each in stages if each.layers), card, rules)
    depths = result.depth + REPLY_DEPTH, result.depth + result.prompt // 2
    total = break_down(model, Site(LOCAL, (host, card), host), layout, result.batch, *depths).total
    # llama-bench does not sample.
    return Pace(total.token_s - TOKEN_S, total.prompt_token_s)
