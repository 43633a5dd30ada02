"""A split as the user gives it: device ids with ratios."""

import math
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

from packtrain.errors import PacktrainError
from packtrain.planning.values.computers import Device
from packtrain.planning.values.names import same_name


def parse_split(text: str) -> tuple[tuple[str, float], ...]:
    entries = [entry.strip() for entry in unicodedata.normalize("NFKC", text).split(",") if entry.strip()]
    return tuple(_parse_entry(entry) for entry in entries or [text])


def _parse_entry(entry: str) -> tuple[str, float]:
    device, _, number = entry.partition("=")
    try:
        ratio = float(number.removesuffix("%"))
    except ValueError:
        ratio = math.nan
    if not device or not 0 <= ratio < math.inf:
        raise PacktrainError(
            f"'{entry}' is not a device with a weight", "write the split like local/CPU=1,desk/CUDA0=3"
        )
    return device.strip(), ratio


def node_named_in(device_id: str) -> str:
    return device_id.partition("/")[0].strip()


def find_device(device_id: str, devices: Sequence[Device]) -> Device:
    """The device with that id. A node's name alone stands for its only device."""
    found = [each for each in devices if same_name(device_id, each.id) or same_name(device_id, each.node)]
    if len(found) == 1:
        return found[0]
    problem = f"{device_id} has several devices" if found else f"There is no device '{device_id}'"
    raise PacktrainError(f"{problem}", f"choose from {', '.join(each.id for each in found or devices)}")


def apportion(total: int, ratios: Sequence[float]) -> list[int]:
    """Whole numbers in proportion that add up to `total`. Any ratio above zero gets one, if that can be."""
    whole = sum(map(Fraction, ratios))
    exact = [total * Fraction(ratio) / whole for ratio in ratios]
    counts = [math.floor(share) for share in exact]
    by_remainder = sorted(range(len(counts)), key=lambda index: counts[index] - exact[index])
    for index in by_remainder[: total - sum(counts)]:
        counts[index] += 1
    for index, ratio in enumerate(ratios):
        if ratio and not counts[index] and max(counts) > 1:
            counts[counts.index(max(counts))] -= 1
            counts[index] = 1
    return counts
