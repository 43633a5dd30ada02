"""llama-cpp-python's Llama, on devices of our choosing."""

import atexit
import contextlib
import ctypes
import difflib
import functools
import inspect
import operator
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import numpy.typing as npt

from packtrain.engine import native  # before llama_cpp, so that it finds our libraries

# isort: split
import llama_cpp
from llama_cpp._internals import LlamaContext

from packtrain.errors import PacktrainError
from packtrain.models.files import parts_of
from packtrain.planning.plan import Memory
from packtrain.processes.forks import ForkedError, after_fork
from packtrain.storage.file_state import FileWatch

if TYPE_CHECKING:
    from packtrain.engine.spread import Spread

FLASH_ATTENTION = {
    False: llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED,
    True: llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED,
}
KV_TYPES = {
    "f16": llama_cpp.GGML_TYPE_F16,
    "q8_0": llama_cpp.GGML_TYPE_Q8_0,
    "q4_0": llama_cpp.GGML_TYPE_Q4_0,
}

_OPTIONS = inspect.signature(llama_cpp.Llama).parameters.keys() - {"kwargs"}
_with_servers: "weakref.WeakSet[Llama]" = weakref.WeakSet()


@atexit.register
def _leave_open() -> None:
    """Freeing one waits on threads that Python is about to stop. A server frees all when its link ends."""
    for llama in _with_servers:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(llama))


def _disown() -> None:
    """A forked child shares the engine's sockets, and would free or overwrite its parent's buffers."""
    _leave_open()
    for llama in _with_servers:
        llama._is_inherited = True
    _with_servers.clear()


after_fork(_disown)


# The logits stay in one place, and a new view for every token would cost more than reading them.
@functools.lru_cache(maxsize=1)
def _floats_at(address: int, count: int) -> npt.NDArray[np.float32]:
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


class _Closed:
    """Stands in for what was freed, which the engine would go on using."""

    def __getattr__(self, name: str) -> NoReturn:
        raise PacktrainError("This Llama was closed, by close() or by its server's stop()", "make a new one")


class Llama(llama_cpp.Llama):
    """llama-cpp-python's Llama, with all its options, which can also use other computers.

    `rpc_servers` are HOST:PORT of plain rpc-servers, or names of paired computers. `tensor_split` and
    `main_gpu` count this computer first (its GPUs, or its CPU if it has none), then each server's devices.
    `tensor_overrides` maps patterns to devices: a number in that order, or an id like `desk/CUDA0`.
    Losing a server in the middle of a call ends this process, as in llama.cpp.

    Packtrain's own processes place a model themselves: `devices` are the engine's handles, `overrides` maps
    C++ regular expressions to handles, and a `dry` one reads no weights and allocates nothing.
    """

    _spread: "Spread | None" = None
    _files: FileWatch | None = None
    _is_inherited = False

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        rpc_servers: str | Iterable[str] | None = None,
        tensor_overrides: Mapping[str, str | int] | None = None,
        repack: bool = False,
        on_progress: Callable[[float], object] | None = None,
        devices: Sequence[int] | None = None,
        overrides: Sequence[tuple[str, int]] = (),
        dry: bool = False,
        **options: Any,
    ) -> None:
        self._stack = contextlib.ExitStack()
        for name in options.keys() - _OPTIONS:
            meant = difflib.get_close_matches(name, [*_OPTIONS, "rpc_servers", "tensor_overrides"], 1)
            remedy = f"did you mean '{meant[0]}'?" if meant else "see help(llama_cpp.Llama.__init__)."
            raise TypeError(f"Llama has no option '{name}'; {remedy}")
        names = rpc_servers.split(",") if isinstance(rpc_servers, str) else rpc_servers or ()
        self.rpc_servers = [name for each in names if (name := str(each).strip())]
        self.tensor_overrides = dict(tensor_overrides or {})
        self._repack, self._dry, self._on_progress = repack, dry, on_progress
        # Or the work buffer would hold logits for a whole batch: 300 MB with a large vocabulary.
        self._has_one_output = devices is not None and not any(
            map(options.get, ("logits_all", "embedding", "draft_model"))
        )
        try:
            if devices is None:
                options = self._spread_out(os.fspath(model_path), options)
            else:
                options |= {"devices": devices, "overrides": overrides}
            self._load(os.fspath(model_path), **options)
            if devices is None and options.get("use_mmap", True):
                self._files = FileWatch(
                    [str(each) for each in parts_of(Path(model_path))], heeds_change_time=False
                )
        except BaseException as error:
            loss = self._spread and self._spread.loss
            self.close()
            if loss and isinstance(error, ValueError):
                raise loss from None
            raise

    def close(self) -> None:
        """Frees the model, here and on its servers."""
        if self._is_inherited or (self._spread and sys.is_finalizing()):
            return
        spread, self._spread = self._spread, None
        _with_servers.discard(self)
        super().close()
        files, self._files = self._files, None
        if files:
            files.close()
        self._model = self._ctx = self.tokenizer_ = _Closed()  # type: ignore[assignment]
        if spread:
            spread.close()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        ours = {"rpc_servers": self.rpc_servers, "tensor_overrides": self.tensor_overrides}
        return state | ours | {"repack": self._repack}

    def _spread_out(self, path: str, given: dict[str, Any]) -> dict[str, Any]:
        # Not at the top, as a runner has no use for it.
        from packtrain.engine.spread import Spread

        spread = Spread(path)
        if self.rpc_servers:
            self._spread = spread
            _with_servers.add(self)
        for name in self.rpc_servers:
            spread.add_server(name, self)
        self.device_ids = [each.id for each in spread.devices]
        options = spread.options(given, self.tensor_overrides)
        if spread.has_paired and not options.get("vocab_only"):
            quietly: dict[str, Any] = {**options, "lora_path": None, "use_mlock": False, "verbose": False}
            with contextlib.closing(Llama(path, dry=True, **quietly)) as dry:
                spread.supply(dry)
        return options

    def _load(
        self, path: str, devices: Sequence[int], overrides: Sequence[tuple[str, int]], **options: Any
    ) -> None:
        self._devices = (ctypes.c_void_p * (len(devices) + 1))(*map(operator.index, devices))
        self._overrides = (native.BufferOverride * (len(overrides) + 1))(
            *(
                native.BufferOverride(pattern.encode(), native.device_buffer_type(device))
                for pattern, device in overrides
            )
        )
        if self._dry:
            options["use_mmap"] = False
        super().__init__(path, **options)

    # Every computation begins here, so a lost server or an overwritten file costs only an exception.
    @property
    def _ctx(self) -> LlamaContext:
        if self._is_inherited:
            raise ForkedError
        if self._spread and (loss := self._spread.loss):
            raise loss.with_traceback(None)
        if self._files:
            self._files.check()
        return self._context

    @_ctx.setter
    def _ctx(self, context: LlamaContext) -> None:
        self._context = context

    # The base class has no arguments for these, but assigns its parameters here before it loads.
    @property
    def model_params(self) -> Any:
        return self._model_params

    @model_params.setter
    def model_params(self, params: Any) -> None:
        params.devices = ctypes.addressof(self._devices)
        params.tensor_buft_overrides = ctypes.addressof(self._overrides)
        if on_progress := self._on_progress:
            params.progress_callback = llama_cpp.llama_progress_callback(
                lambda fraction, _: (on_progress(fraction), True)[1]
            )
        params.use_extra_bufts = self._repack
        params.no_alloc = self._dry
        self._model_params = params

    @property
    def context_params(self) -> Any:
        return self._context_params

    @context_params.setter
    def context_params(self, params: Any) -> None:
        if self._has_one_output:
            params.n_outputs_max = 1
        self._context_params = params

    def remake_context(self, **changes: Any) -> None:
        """Keeps the weights. `changes` are fields of the engine's context parameters."""
        for name, value in changes.items():
            setattr(self.context_params, name, value)
        self._ctx.close()
        self._ctx = LlamaContext(model=self._model, params=self.context_params)
        self._stack.callback(self._ctx.close)
        self.reset()  # type: ignore[no-untyped-call]

    def state_tensors(self) -> dict[str, int]:
        """A dry one's KV cache and recurrent state: sizes by name."""
        sizes: Counter[str] = Counter()
        native.state_tensors(
            self.ctx, native.TakeTensor(lambda name, size: sizes.update({name.decode(): size}))
        )
        return sizes

    def last_logits(self) -> npt.NDArray[np.float32]:
        """Waits for the devices to finish."""
        return _floats_at(ctypes.addressof(self._ctx.get_logits_ith(-1).contents), self._n_vocab)

    def layer_devices(self) -> list[int]:
        layers = llama_cpp.llama_model_n_layer(self.model)
        return [native.layer_device(self.model, layer) for layer in range(layers)]

    def output_device(self) -> int:
        device: int = native.layer_device(self.model, -1)
        return device

    def memory_on(self, device: int) -> Memory:
        sizes = (ctypes.c_size_t * 3)()
        native.memory_on_device(self.ctx, device, sizes)
        return Memory(*sizes)

    @property
    def vocab(self) -> Any:
        return self._model.vocab

    def piece(self, token: int, *, special: bool = False) -> bytes:
        """Unlike `detokenize`, this copes with tokens of any length."""
        size = -llama_cpp.llama_token_to_piece(self.vocab, token, b"", 0, 0, special)
        buffer = ctypes.create_string_buffer(max(size, 0))
        llama_cpp.llama_token_to_piece(self.vocab, token, buffer, len(buffer), 0, special)
        return buffer.raw

    def keep_common_start(self, tokens: Sequence[int]) -> int:
        """Cuts the context back to what it shares with `tokens`, leaving one or more to evaluate."""
        held = self.input_ids[: self.n_tokens].tolist()
        limit = min(len(held), len(tokens) - 1)
        common = next((index for index in range(limit) if held[index] != tokens[index]), limit)
        # A sliding window may have dropped what it would need there. A recurrent model refuses to go back.
        window = llama_cpp.llama_model_n_swa(self.model)
        oldest = llama_cpp.llama_memory_seq_pos_min(llama_cpp.llama_get_memory(self.ctx), 0)
        has_window = not window or common == self.n_tokens or oldest <= max(0, common - window)
        if common and has_window and self._ctx.kv_cache_seq_rm(-1, common, -1):
            self.n_tokens = common
        else:
            self.reset()  # type: ignore[no-untyped-call]
        return self.n_tokens
