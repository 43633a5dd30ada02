"""Tensors' names as the engine's overrides take them: in a C++ regular expression."""

import re
from collections import defaultdict
from collections.abc import Iterable

_LAYER_PREFIX = re.compile(r"blk\.(\d+)\.(.*)")


def exact_pattern(names: Iterable[str]) -> str:
    """Matches exactly these. The engine compiles it again for every tensor, so it is kept short."""
    layers: dict[str, list[str]] = defaultdict(list)
    choices = []
    for name in names:
        if match := _LAYER_PREFIX.fullmatch(name):
            layers[match[2]].append(match[1])
        else:
            choices.append(re.escape(name))
    choices += [rf"blk\.({'|'.join(numbers)})\.{re.escape(rest)}" for rest, numbers in layers.items()]
    return f"^({'|'.join(choices)})$"
