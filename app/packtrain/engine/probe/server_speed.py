"""Checks and times a stock rpc-server's device from afar, with next to no weights crossing the link.

Each figure is the difference between two trials with the same traffic, so the network drops out of it.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import gguf

from packtrain.engine.native.log import engine_errors_explained
from packtrain.engine.probe import timing
from packtrain.engine.probe.known_answer import check
from packtrain.engine.probe.synthetic import SyntheticShape
from packtrain.engine.probe.timing import ATTENTIVE, DEPTH, HEAVY, MEDIUM, SUSTAINED, THIN, least_s
from packtrain.engine.remote.devices import RemoteDevices
from packtrain.engine.remote.stock import OwnStockNode
from packtrain.errors import PacktrainError
from packtrain.network.stock.link import parse_server
from packtrain.network.tunnel.relay import PIECE
from packtrain.planning.cost.pace import Pace
from packtrain.planning.values.computers import Device, DeviceProfile, EncodingCost
from packtrain.processes.channel import read_exactly
from packtrain.protocol import rpc
from packtrain.protocol.rpc import RpcCommand
from packtrain.storage.disk import scratch_folder
from packtrain.units import GB, KB

# With MEDIUM, a prompt's token takes a GPU less than this.
FAST_PROMPT_TOKEN_S = 2e-5
SHORT_PROMPT, LONG_PROMPT = 32, 256
TRIALS_S = 0.06
# A smaller difference between two trials is mostly noise.
LEAST_SHARE = 0.05
# Positions and indices are shorter than this, and must arrive even if they are zero.
LONG_WRITE = 16 * KB
SILENCE_LIMIT_S = 40.0


class _ZerosLeftOut(OwnStockNode):
    """The timed models are all zeros. So the server clears its buffers, and those need not be sent."""

    def __init__(self, device: Device, fail: Callable[[PacktrainError], object]) -> None:
        super().__init__(parse_server(device.node), (device.id,), fail, SILENCE_LIMIT_S)
        self._handlers[RpcCommand.BUFFER_GET_BASE] = self._clear_first

    def _clear_first(self, size: int) -> None:
        handle = read_exactly(self._relay.requests, size)
        self._onward.write(rpc.request(RpcCommand.BUFFER_CLEAR, handle + b"\0"))
        self._onward.write(rpc.request(RpcCommand.BUFFER_GET_BASE, handle))
        self._relay.pass_reply()

    def _set_tensor(self, size: int) -> None:
        start = read_exactly(self._relay.requests, min(size, LONG_WRITE))
        if size <= LONG_WRITE or any(start[rpc.WRITE_START.size :]):
            self._onward.write(rpc.REQUEST.pack(RpcCommand.SET_TENSOR, size) + start)
            return self._relay.pass_body(size - len(start))
        for done in range(len(start), size, PIECE):
            read_exactly(self._relay.requests, min(PIECE, size - done))


def measure_server(device: Device, fail: Callable[[PacktrainError], object]) -> DeviceProfile:
    """Checks and times one device of a server. `fail` must end the process."""
    handle = RemoteDevices().add(device.node, _ZerosLeftOut(device, fail))[device.id]
    check(device.id, handle)
    with (
        engine_errors_explained(f"{device.id} could not be measured"),
        scratch_folder() as folder,
    ):
        return _Bench(handle, folder / "model.gguf").profile(device)


class _Bench:
    def __init__(self, handle: int, path: Path) -> None:
        self._model = functools.partial(
            timing.timed_model, path, devices=[handle], n_gpu_layers=-1, n_threads=1, n_threads_batch=1
        )

    def profile(self, device: Device) -> DeviceProfile:
        medium_s = _less(self._pace(MEDIUM), self._pace(_bare(MEDIUM))).prompt_token_s
        is_slow, is_fast = medium_s > timing.SLOW_PROMPT_TOKEN_S, medium_s < FAST_PROMPT_TOKEN_S
        heavy = timing.heavy_shape(medium_s, is_fast and device.free_bytes > 2 * GB)
        tokens, bare = LONG_PROMPT if is_fast else SHORT_PROMPT, _bare(heavy)
        pace = _less(self._pace(heavy, tokens), self._pace(bare, tokens))
        thin_s = _less(self._pace(THIN), self._pace(_bare(THIN))).token_s / (THIN.layers - 1)
        # A thin layer is nearly all overhead.
        overhead_s = min(thin_s * (heavy.layers - 1), pace.token_s / 2)
        byte_s = (pace.token_s - overhead_s) / (heavy.weight_bytes - bare.weight_bytes)
        attention = self._attention(DEPTH // 4 if is_slow else DEPTH)
        # For a token, a GPU reads the cache once for all the heads that share it.
        cache_byte_s = attention.token_s * (ATTENTIVE.heads_per_kv if device.is_gpu else 1)
        return DeviceProfile(
            layer_s=SUSTAINED * max(thin_s - byte_s * THIN.weight_bytes / THIN.layers, 0.0),
            weight_bytes_per_s=1 / (SUSTAINED * byte_s),
            state_bytes_per_s=1 / (SUSTAINED * cache_byte_s),
            prompt_parameters_per_s=(heavy.prompt_parameters - bare.prompt_parameters) / pace.prompt_token_s,
            prompt_state_bytes_per_s=1 / attention.prompt_token_s,
            encodings=() if is_slow else self._encoding_costs(HEAVY._replace(layers=2)),
        )

    def _attention(self, depth: int) -> Pace:
        """The seconds for each byte of the cache."""
        many, few = ATTENTIVE._replace(layers=4), ATTENTIVE._replace(layers=4, heads=4)

        def deep_pace(shape: SyntheticShape) -> Pace:
            with self._model(shape) as llama:
                llama.eval([0] * depth)
                return Pace(*(least_s(llama, depth, tokens, TRIALS_S) for tokens in (1, LONG_PROMPT // 2)))

        size = many.attention_bytes(depth) - few.attention_bytes(depth)
        return Pace(*(seconds / size for seconds in _less(deep_pace(many), deep_pace(few))))

    def _encoding_costs(self, shape: SyntheticShape) -> tuple[EncodingCost, ...]:
        traffic = self._pace(_bare(shape))

        def unit_pace(encoding: gguf.GGMLQuantizationType) -> Pace:
            encoded = shape._replace(encoding=encoding)
            pace = _less(self._pace(encoded, seconds=TRIALS_S / 2), traffic)
            return Pace(pace.token_s / encoded.weight_bytes, pace.prompt_token_s)

        usual = unit_pace(shape.encoding)
        # On a device that is much faster than its link, jitter would decide.
        if usual.prompt_token_s < traffic.prompt_token_s / 2:
            return ()
        return timing.encoding_costs(map(unit_pace, timing.OTHER_ENCODINGS), usual)

    def _pace(self, shape: SyntheticShape, tokens: int = SHORT_PROMPT, seconds: float = TRIALS_S) -> Pace:
        with self._model(shape) as llama:
            return Pace(least_s(llama, 0, 1, seconds), least_s(llama, 0, tokens, seconds))


def _bare(shape: SyntheticShape) -> SyntheticShape:
    """The same traffic, and hardly any work."""
    return shape._replace(layers=1, feed_forward=256, heads=4)


def _less(whole: Pace, part: Pace) -> Pace:
    return Pace(*(max(a - b, a * LEAST_SHARE) for a, b in zip(whole, part, strict=True)))
