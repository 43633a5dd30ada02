"""Reads GGUF headers with ggml's reader, which is a hundred times faster than the gguf package's."""

import ctypes
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packtrain.engine.native import bindings
from packtrain.errors import PacktrainError
from packtrain.models.files import check_is_gguf
from packtrain.planning.values.model import Tensor
from packtrain.units import format_size

_INTEGERS: dict[int, Any] = {
    2: ctypes.c_uint16,
    4: ctypes.c_uint32,
    5: ctypes.c_int32,
    7: ctypes.c_bool,
    10: ctypes.c_uint64,
}
_TEXT, _ARRAY = 8, 9


@dataclass(frozen=True)
class GgufHeader:
    """One GGUF file's metadata and its list of tensors."""

    numbers: dict[str, int]
    texts: dict[str, str]
    tensors: tuple[Tensor, ...]

    @property
    def architecture(self) -> str:
        return self.texts.get("general.architecture", "")

    def number(self, key: str) -> int:
        """A value under the architecture's own prefix, such as `block_count`."""
        return max(0, self.numbers.get(f"{self.architecture}.{key}", 0))


def read_header(path: Path, part: int) -> GgufHeader:
    check_is_gguf(path)
    file = bindings.gguf_open(str(path).encode(), bindings.GgufParams(no_alloc=True))
    if not file:
        raise PacktrainError(
            f"{path.name} is cut short, damaged or too new for this engine", "download it again"
        )
    try:
        header = GgufHeader(*_values(file), _tensors(file, part))
    finally:
        bindings.gguf_free(file)
    missing = max((each.offset + each.size for each in header.tensors), default=0) - path.stat().st_size
    if missing > 0:
        raise PacktrainError(f"{path.name} is cut short by {format_size(missing)}", "download it again")
    return header


def _values(file: int) -> tuple[dict[str, int], dict[str, str]]:
    numbers, texts = {}, {}
    for index in range(bindings.gguf_key_count(file)):
        key = bindings.gguf_key(file, index).decode(errors="replace")
        kind = bindings.gguf_value_type(file, index)
        if kind in _INTEGERS:
            numbers[key] = int(_INTEGERS[kind].from_address(bindings.gguf_value_data(file, index)).value)
        elif (
            kind == _ARRAY
            and "head_count" in key
            and (item := _INTEGERS.get(bindings.gguf_array_type(file, index)))
        ):
            # By layer. Recurrent layers have none, and those that see the whole context have fewest.
            counts = (item * bindings.gguf_array_length(file, index)).from_address(
                bindings.gguf_array_data(file, index) or 0
            )
            numbers[key] = min(filter(None, counts), default=0)
        elif kind == _TEXT:
            texts[key] = bindings.gguf_value_text(file, index).decode(errors="replace")
    return numbers, texts


def _tensors(file: int, part: int) -> tuple[Tensor, ...]:
    start = bindings.gguf_data_offset(file)
    return tuple(
        Tensor(
            bindings.gguf_tensor_name(file, index).decode(errors="replace"),
            part,
            start + bindings.gguf_tensor_offset(file, index),
            bindings.gguf_tensor_size(file, index),
            math.prod(bindings.gguf_tensor_shape(file, index)[:4]),
            bindings.gguf_tensor_type(file, index),
        )
        for index in range(bindings.gguf_tensor_count(file))
    )
