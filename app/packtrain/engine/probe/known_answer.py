"""Checks that a device computes what it should. A bad driver gives gibberish, not an error."""

import contextlib
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt

from packtrain.engine.native.devices import local_handle
from packtrain.engine.native.log import engine_errors_explained
from packtrain.engine.native.model import EngineModel
from packtrain.engine.probe.synthetic import (
    HEAD_SIZE,
    HEADS_PER_KV,
    NORM_EPSILON,
    VOCABULARY,
    SyntheticShape,
    new_writer,
    tensor_sizes,
)
from packtrain.errors import PacktrainError
from packtrain.planning.values.computers import CPU
from packtrain.storage.disk import scratch_folder

Floats = npt.NDArray[np.float32]

SHAPE = SyntheticShape(layers=2, width=256, feed_forward=512, heads=4)
TOKENS = [(7 * position + 3) % VOCABULARY for position in range(24)]
# Of the logits' own spread. Rounding activations to 8 bits costs a healthy device about a quarter of it.
TOLERANCE = 0.1
_ROPE_BASE = 10000.0
_ENCODING = gguf.GGMLQuantizationType.Q8_0


def check(name: str, remote_handle: int | None = None) -> None:
    """Raises if a device differs from numpy, on a prompt or on a token, which take different kernels."""
    with scratch_folder() as folder, engine_errors_explained(f"{name} could not be checked"):
        path = folder / "model.gguf"
        expected = reference_logits(write_random_model(path))
        devices = [] if name == CPU else [remote_handle or local_handle(name)]
        llama = EngineModel(
            str(path), devices=devices, n_gpu_layers=-1, flash_attn=True, n_threads=1, n_threads_batch=1
        )
        with contextlib.closing(llama):
            for tokens in (TOKENS[:-1], TOKENS[-1:]):
                llama.eval(tokens)
                compare(name, llama.last_logits(), expected[llama.n_tokens - 1])


def compare(name: str, actual: Floats, expected: Floats) -> None:
    if not np.sqrt(np.mean((actual - expected) ** 2)) < TOLERANCE * expected.std():
        raise PacktrainError(f"{name} gave a wrong answer to a known sum", "update its driver")


def write_random_model(path: Path) -> dict[str, Floats]:
    """Writes the model for the check. Returns its weights as the file has them."""
    writer, random, weights = new_writer(path, SHAPE), np.random.default_rng(0), {}
    for name, size in tensor_sizes(SHAPE).items():
        if len(size) == 1:
            weights[name] = random.uniform(0.5, 1.5, size).astype(np.float32)
            writer.add_tensor(f"{name}.weight", weights[name])
        else:
            # Small embeddings, so that the layers make the answer and not the input itself.
            spread = size[1] ** -0.5 * (0.3 if name == "token_embd" else 1)
            encoded = gguf.quantize(random.normal(0, spread, size).astype(np.float32), _ENCODING)
            weights[name] = gguf.dequantize(encoded, _ENCODING)
            writer.add_tensor(f"{name}.weight", encoded, raw_dtype=_ENCODING)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return weights


def reference_logits(weights: dict[str, Floats]) -> Floats:
    """A Llama's forward pass, for every position."""
    count = len(TOKENS)
    turns = np.exp(1j * np.outer(range(count), _ROPE_BASE ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)))

    def normed(values: Floats, name: str) -> Floats:
        return np.asarray(
            values / np.sqrt((values**2).mean(-1, keepdims=True) + NORM_EPSILON) * weights[name]
        )

    def heads(values: Floats, name: str, rotated: bool = True) -> Floats:
        split = (values @ weights[name].T).reshape(count, -1, HEAD_SIZE).astype(np.float64)
        turned = (split.view(np.complex128) * turns[:, None]).view(np.float64) if rotated else split
        return np.asarray(turned.swapaxes(0, 1))

    hidden = weights["token_embd"][TOKENS]
    for layer in (f"blk.{number}" for number in range(SHAPE.layers)):
        inputs = normed(hidden, f"{layer}.attn_norm")
        keys = heads(inputs, f"{layer}.attn_k").repeat(HEADS_PER_KV, 0)
        values = heads(inputs, f"{layer}.attn_v", rotated=False).repeat(HEADS_PER_KV, 0)
        scores = np.tril(np.exp(heads(inputs, f"{layer}.attn_q") @ keys.swapaxes(1, 2) / HEAD_SIZE**0.5))
        attended = (scores / scores.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(count, -1)
        hidden = hidden + attended @ weights[f"{layer}.attn_output"].T
        inputs = normed(hidden, f"{layer}.ffn_norm")
        gate, up = inputs @ weights[f"{layer}.ffn_gate"].T, inputs @ weights[f"{layer}.ffn_up"].T
        hidden = hidden + (gate / (1 + np.exp(-gate)) * up) @ weights[f"{layer}.ffn_down"].T
    return np.asarray(normed(hidden, "output_norm") @ weights["token_embd"].T)
