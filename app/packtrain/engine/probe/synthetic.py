"""Models that exist only to time a device or to check it."""

import math
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from packtrain.storage.sparse import make_sparse_file

VOCABULARY = 256
HEAD_SIZE = 64
HEADS_PER_KV = 2
NORM_EPSILON = 1e-5
# The commonest quantisation, and one that the engine can repack.
ENCODING = gguf.GGMLQuantizationType.Q4_K


class SyntheticShape(NamedTuple):
    """The dimensions of a made-up model."""

    layers: int
    width: int
    feed_forward: int
    heads: int
    encoding: gguf.GGMLQuantizationType = ENCODING
    heads_per_kv: int = HEADS_PER_KV

    def matrices(self) -> dict[str, tuple[int, int]]:
        """One layer's matrices, as rows and columns."""
        queries = self.heads * HEAD_SIZE
        keys, up = (queries // self.heads_per_kv, self.width), (self.feed_forward, self.width)
        attention = {"q": (queries, self.width), "k": keys, "v": keys, "output": (self.width, queries)}
        return {f"attn_{name}": size for name, size in attention.items()} | {
            "ffn_gate": up,
            "ffn_up": up,
            "ffn_down": (self.width, self.feed_forward),
        }

    @property
    def weight_bytes(self) -> int:
        return self.layers * sum(map(self.bytes_of, self.matrices().values()))

    @property
    def parameters(self) -> int:
        return self.layers * sum(map(math.prod, self.matrices().values()))

    @property
    def prompt_parameters(self) -> int:
        """Those that every token of a prompt meets. Only the last needs the last feed-forward part."""
        return self.parameters - 3 * self.width * self.feed_forward

    def encoding_of(self, size: tuple[int, ...]) -> gguf.GGMLQuantizationType:
        return self.encoding if len(size) == 2 else gguf.GGMLQuantizationType.F32

    def bytes_of(self, size: tuple[int, ...]) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(size, self.encoding_of(size)))

    def attention_bytes(self, depth: int) -> int:
        """What attention reads, as the cost model counts it: 16-bit keys and values, once for each head."""
        return self.layers * self.heads * HEAD_SIZE * 4 * depth


def new_writer(path: Path, shape: SyntheticShape) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.heads // shape.heads_per_kv)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    return writer


def tensor_sizes(shape: SyntheticShape) -> dict[str, tuple[int, ...]]:
    tensors: dict[str, tuple[int, ...]] = {
        "token_embd": (VOCABULARY, shape.width),
        "output_norm": (shape.width,),
    }
    for layer in range(shape.layers):
        norms = dict.fromkeys(("attn_norm", "ffn_norm"), (shape.width,))
        tensors |= {f"blk.{layer}.{name}": size for name, size in (*shape.matrices().items(), *norms.items())}
    return tensors


def write_model(path: Path, shape: SyntheticShape) -> None:
    """Writes a model whose weights are a hole in the file: zeros take as long to multiply as any."""
    writer, tensors = new_writer(path, shape), tensor_sizes(shape)
    for name, size in tensors.items():
        writer.add_tensor_info(
            f"{name}.weight", size, np.dtype(np.float32), shape.bytes_of(size), shape.encoding_of(size)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    weights = sum(shape.bytes_of(size) + gguf.GGUF_DEFAULT_ALIGNMENT for size in tensors.values())
    make_sparse_file(path, path.stat().st_size + weights)
