"""A graphics card's own memory, as all processes together use it.

On Windows, the engine's figure is a budget for the asking process, and a game's memory looks free in it.
"""

import sys
from pathlib import Path
from typing import NamedTuple

from packtrain.system.machine import PCI_DEVICES


class CardMemory(NamedTuple):
    """A graphics card's own memory, counting what every process has taken."""

    total_bytes: int
    free_bytes: int


def card_memory(bus_id: str, description: str) -> CardMemory | None:
    """A card's memory, if the system tells. `bus_id` is the card's PCI address, if the engine knows it."""
    return _from_nvidia(bus_id) or _from_system(bus_id, description)


def _from_nvidia(bus_id: str) -> CardMemory | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByPciBusId(bus_id))
    except pynvml.NVMLError:  # no such driver, or another maker's card
        return None
    return CardMemory(memory.total, memory.free)


if sys.platform == "win32":

    def _from_system(bus_id: str, description: str) -> CardMemory | None:
        from packtrain.engine.native.windows_adapters import adapters, dedicated_usage

        # Two cards of one model cannot be told apart by name.
        same = [each for each in adapters() if each.description.split() == description.split()]
        if len(same) != 1 or (used := dedicated_usage(same[0])) is None:
            return None
        return CardMemory(same[0].dedicated_bytes, max(0, same[0].dedicated_bytes - used))

else:

    def _from_system(bus_id: str, description: str) -> CardMemory | None:
        """Linux's driver for AMD's cards has these files."""
        try:
            total, used = (
                int(Path(PCI_DEVICES, bus_id, f"mem_info_vram_{each}").read_text())
                for each in ("total", "used")
            )
        except OSError:
            return None
        return CardMemory(total, max(0, total - used))
