"""Keeps the engine away from a GPU back end whose driver fails, in this process and its later children."""

import os
from collections.abc import Iterable
from typing import NamedTuple

_OFF, _REASON = "PACKTRAIN_BACKENDS_OFF", "PACKTRAIN_GPU_FAULT"


class _Backend(NamedTuple):
    device_prefix: str
    # An engine with this back end linked in heeds only these variables.
    switch: dict[str, str]


# In the order that they are tried. Vulkan would list CUDA's cards again.
GPU_BACKENDS = {
    "CUDA": _Backend("CUDA", {"CUDA_VISIBLE_DEVICES": "-1"}),
    "Metal": _Backend("MTL", {"GGML_METAL_DEVICES": "0"}),
    "Vulkan": _Backend("Vulkan", {"GGML_DISABLE_VULKAN": "1"}),
}


def switch_off(*backends: str) -> None:
    """Turns GPU back ends off. It takes effect where the engine has not been loaded yet."""
    os.environ[_OFF] = ",".join({*os.environ.get(_OFF, "").split(","), *backends})
    for name in backends:
        os.environ.update(GPU_BACKENDS[name].switch)


def still_on(backends: Iterable[str] = GPU_BACKENDS) -> list[str]:
    """Those of them that are for GPUs and have not been switched off, in order."""
    allowed = set(backends) - set(os.environ.get(_OFF, "").split(","))
    return [name for name in GPU_BACKENDS if name in allowed]


def backend_of(device_name: str) -> str:
    """The name of a device's back end. Empty for a CPU."""
    return next(
        (name for name, each in GPU_BACKENDS.items() if device_name.startswith(each.device_prefix)), ""
    )


def make_way(device_name: str, built: Iterable[str]) -> bool:
    """Switches that device's back end off if another can be tried after it, and says whether it did."""
    backend = backend_of(device_name)
    if has_next := backend in still_on(built)[:-1]:
        switch_off(backend)
    return has_next


def note_gpu_fault(reason: str) -> None:
    os.environ[_REASON] = reason


def gpu_fault() -> str:
    """Why a back end was switched off, as a sentence, if one was."""
    return os.environ.get(_REASON, "")
