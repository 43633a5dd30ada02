"""Models with a real model's shapes and quantisations, and random weights. They run, and say nonsense.

Shapes are in numpy's order, the reverse of llama.cpp's.
"""

import functools
import itertools
import math
import string
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
import numpy.typing as npt
from gguf import GGMLQuantizationType as Encoding

from packtrain.units import MB

Bytes = npt.NDArray[np.uint8]

HEAD_SIZE = 128
TRAINED_CONTEXT = 32768
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
UNSPOKEN_TOKENS = {
    "<unk>": gguf.TokenType.UNKNOWN,
    "<s>": gguf.TokenType.CONTROL,
    "</s>": gguf.TokenType.CONTROL,
    **{f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)},
}
_PIECE_BYTES = 16 * MB
_SAMPLE_BLOCKS = 1024
# Every layer adds to a token's embedding. Divided by the root of their number, these let the layers make most
# of the answer at any depth, while rounding errors stay small.
_ADDED_SIZE = {"attn_output": 3.0, "ffn_down": 2.0, "ffn_down_exps": 2.0}
# The last expert chosen then counts for little, so a near tie that a device decides otherwise does too.
_ROUTER_SIZE = 2.0


class GeneratedTensor(NamedTuple):
    """A tensor that is to be filled with random weights."""

    shape: tuple[int, ...]
    encoding: Encoding
    # The root mean square of its weights.
    spread: float = 1.0

    @property
    def size_bytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.encoding))


class GeneratedShape(NamedTuple):
    """The dimensions of a Llama in Q4_K_M. With experts, `feed_forward` is the width of one."""

    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int
    experts: int = 0
    experts_used: int = 0

    def tensors(self) -> dict[str, GeneratedTensor]:
        tensors = {"token_embd": GeneratedTensor((self.vocabulary, self.width), Encoding.Q4_K)}
        for layer in range(self.layers):
            tensors |= {f"blk.{layer}.{name}": each for name, each in self._layer(layer).items()}
        tensors["output_norm"] = GeneratedTensor((self.width,), Encoding.F32)
        tensors["output"] = GeneratedTensor((self.vocabulary, self.width), Encoding.Q6_K, self.width**-0.5)
        return {f"{name}.weight": each for name, each in tensors.items()}

    @property
    def size_bytes(self) -> int:
        return sum(each.size_bytes for each in self.tensors().values())

    @property
    def active_parameters(self) -> int:
        """Those of the layers that one token passes."""
        attention = 2 * (self.heads + self.kv_heads) * HEAD_SIZE
        return self.layers * self.width * (attention + 3 * self.feed_forward * max(self.experts_used, 1))

    def _layer(self, layer: int) -> dict[str, GeneratedTensor]:
        queries, keys = self.heads * HEAD_SIZE, self.kv_heads * HEAD_SIZE
        stack, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        finer = Encoding.Q4_K if layer % 2 else Encoding.Q6_K
        matrices = {
            "attn_q": ((queries, self.width), Encoding.Q4_K),
            "attn_k": ((keys, self.width), Encoding.Q4_K),
            "attn_v": ((keys, self.width), finer),
            "attn_output": ((self.width, queries), Encoding.Q4_K),
            f"ffn_gate{suffix}": ((*stack, self.feed_forward, self.width), Encoding.Q4_K),
            f"ffn_up{suffix}": ((*stack, self.feed_forward, self.width), Encoding.Q4_K),
            f"ffn_down{suffix}": ((*stack, self.width, self.feed_forward), finer),
        }
        tensors = {name: GeneratedTensor((self.width,), Encoding.F32) for name in ("attn_norm", "ffn_norm")}
        for name, (shape, encoding) in matrices.items():
            size = _ADDED_SIZE[name] / math.sqrt(self.layers) if name in _ADDED_SIZE else 1
            tensors[name] = GeneratedTensor(shape, encoding, size / math.sqrt(shape[-1]))
        if self.experts:
            spread = _ROUTER_SIZE / math.sqrt(self.width)
            tensors["ffn_gate_inp"] = GeneratedTensor((self.experts, self.width), Encoding.F32, spread)
        return tensors


def write_model(path: Path, shape: GeneratedShape) -> Generator[float, None, None]:
    """Writes a model with random weights, and yields the fraction that is written."""
    writer, tensors = gguf.GGUFWriter(path, "llama"), shape.tensors()
    _describe(writer, shape)
    for name, tensor in tensors.items():
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.size_bytes, tensor.encoding)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    random = np.random.Generator(np.random.SFC64(0))
    with path.open("ab") as file:
        total = file.tell() + shape.size_bytes
        for tensor in tensors.values():
            writer.write_padding(file, file.tell())
            for piece in _weights(random, tensor):
                file.write(piece.data)
                yield min(file.tell() / total, 1)
        writer.write_padding(file, file.tell())


def describe_tokenizer(
    writer: gguf.GGUFWriter,
    vocabulary: int,
    given: Mapping[str, gguf.TokenType] = UNSPOKEN_TOKENS,
    template: str = TEMPLATE,
) -> None:
    """Writes a vocabulary: the given tokens, then the words a, b, ... z, aa, ab and so on."""
    spellings = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count())
    words = ("▁" + "".join(letters) for letters in itertools.chain.from_iterable(spellings))
    tokens = {
        **given,
        **dict.fromkeys(itertools.islice(words, vocabulary - len(given)), gguf.TokenType.NORMAL),
    }
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_chat_template(template)


def _describe(writer: gguf.GGUFWriter, shape: GeneratedShape) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_context_length(TRAINED_CONTEXT)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-5)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
    describe_tokenizer(writer, shape.vocabulary)


def _weights(random: np.random.Generator, tensor: GeneratedTensor) -> Generator[Bytes, None, None]:
    if tensor.encoding == Encoding.F32:
        is_norm = len(tensor.shape) == 1
        values = random.normal(int(is_norm), 0.1 if is_norm else tensor.spread, tensor.shape)
        yield values.astype("<f4").view(np.uint8)
        return
    block_bytes = gguf.GGML_QUANT_SIZES[tensor.encoding][1]
    count, step = tensor.size_bytes // block_bytes, _PIECE_BYTES // block_bytes
    scale = tensor.spread / _spread_at_unit_scale(tensor.encoding)
    for done in range(0, count, step):
        yield _blocks(random, tensor.encoding, min(step, count - done), scale)


def _blocks(random: np.random.Generator, encoding: Encoding, count: int, scale: float) -> Bytes:
    """Random bytes are quantised weights already, but for their scales. Quantising floats takes minutes."""
    size = count * gguf.GGML_QUANT_SIZES[encoding][1]
    blocks = random.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size].reshape(count, -1)
    halves = blocks.view("<f2")
    if encoding == Encoding.Q6_K:
        halves[:, -1] = scale
        return blocks
    # A weight is d * step * q - dmin * minimum, with q from 0 to 15. So that they average zero, each of the
    # eight minimums is made equal to its step. They share twelve bytes, at six bits each.
    halves[:, 0], halves[:, 1] = scale, 7.5 * float(np.float16(scale))
    words = blocks.view("<u4")
    words[:, 2] = words[:, 1]
    words[:, 3] = (words[:, 3] & 0x0F0F0F0F) * 0x11
    return blocks


@functools.cache
def _spread_at_unit_scale(encoding: Encoding) -> float:
    sample = _blocks(np.random.default_rng(0), encoding, _SAMPLE_BLOCKS, 1.0)
    return float(gguf.dequantize(sample, encoding).std())
