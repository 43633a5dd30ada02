"""Changing a split by hand, one device at a time.

The ratios add up to the model's layers. They keep their fractions, so a long drag does not skew the others.
"""

import math
from collections.abc import Mapping, Sequence

from packtrain.planning.values.computers import Device
from packtrain.planning.values.split import apportion

Split = tuple[tuple[str, float], ...]


def layer_counts(split: Split, layers: int) -> dict[str, int]:
    counts = apportion(layers, [ratio for _, ratio in split])
    return {device_id: count for (device_id, _), count in zip(split, counts, strict=True)}


def with_layers(split: Split, device_id: str, count: int, devices: Sequence[Device]) -> Split:
    """Gives a device so many layers. The others share the rest as before, or the roomiest is called in."""
    layers = _layers(split)
    others = {other: ratio for other, ratio in split if other != device_id}
    if not others:
        spare = [each for each in devices if each.id != device_id]
        if not spare or count == layers:
            return split
        others = {max(spare, key=lambda each: (each.is_gpu, each.free_bytes)).id: 1}
    if not any(others.values()):
        others = dict.fromkeys(others, 1)
    scale = (layers - count) / sum(others.values())

    def beside(ratios: Mapping[str, float]) -> Split:
        """In the order that they had, so that the layer bar does not reshuffle."""
        return tuple({**dict(split), **ratios, device_id: count}.items())

    scaled = beside({other: ratio * scale for other, ratio in others.items()})
    if layer_counts(scaled, layers)[device_id] == count:
        return scaled
    # Rounding the others up would have come out of this device's count.
    return beside(layer_counts(tuple(others.items()), layers - count))


def with_boundary(split: Split, left_id: str, right_id: str, left_count: int) -> Split:
    """Moves layers between two neighbours. Each keeps one, so that the boundary can be dragged back."""
    counts = layer_counts(split, _layers(split))
    both = counts[left_id] + counts[right_id]
    left = max(1, min(left_count, both - 1))
    return tuple((counts | {left_id: left, right_id: both - left}).items())


def scaled_to(split: Split, layers: int) -> Split:
    """The split in layers, from ratios that add up to anything. With none above zero, it is empty."""
    if not any(ratio for _, ratio in split):
        return ()
    return (
        split
        if math.isclose(sum(dict(split).values()), layers)
        else tuple(layer_counts(split, layers).items())
    )


def _layers(split: Split) -> int:
    return round(sum(ratio for _, ratio in split))
