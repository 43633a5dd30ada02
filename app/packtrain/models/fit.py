"""Whether a model fits, told from its size alone. The loader has the exact figures."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from packtrain.planning.cost.budget import Budget, with_returned
from packtrain.planning.values.computers import Device
from packtrain.units import MB

# For a modest context and the work buffers.
_EXTRA_SHARE, _EXTRA_BYTES = 0.1, 300 * MB


class Room(Struct, frozen=True):
    """The memory that a model could have, on this computer and on all together."""

    here: int = 0
    pool: int = 0

    @classmethod
    def of(cls, devices: Iterable[Device], ours: Mapping[str, int]) -> "Room":
        """Adds up free memory and `ours`, which the loaded model holds and would give up to another."""
        freed = [with_returned(each, ours) for each in devices]
        return cls(_total([each for each in freed if each.is_local]), _total(freed))

    def fit(self, size: int) -> str:
        if needs(size) <= self.here:
            return "this computer"
        return "the pool" if needs(size) <= self.pool else ""

    def verdict(self, size: int) -> str:
        return f"Fits on {place}" if (place := self.fit(size)) else "Too big"


def needs(size: int) -> float:
    return size * (1 + _EXTRA_SHARE) + _EXTRA_BYTES


def _total(devices: list[Device]) -> int:
    budget, total = Budget(devices), 0
    for device in devices:
        total += (room := budget.room(device))
        budget.take(device, room)
    return total
