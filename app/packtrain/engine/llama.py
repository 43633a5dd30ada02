"""The public `Llama`, which runs in the caller's own process. Older pickles name this module, so it stays."""

import atexit
import contextlib
import ctypes
import difflib
import inspect
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

# Before llama_cpp, so that it finds our libraries.
from packtrain.engine.native.placed_llama import PlacedLlama

# isort: split
import llama_cpp
from llama_cpp._internals import LlamaContext

from packtrain.engine.llama_placement import LlamaPlacement
from packtrain.engine.remote.devices import RemoteDevices
from packtrain.errors import PacktrainError
from packtrain.models.files import parts_of
from packtrain.storage.file_state import FileWatch
from packtrain.system.forks import FORKED, after_fork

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


class _Closed:
    """Stands in for what was freed, which the engine would go on using."""

    def __getattr__(self, name: str) -> NoReturn:
        raise PacktrainError("This Llama was closed, by close() or by its server's stop()", "make a new one")


class Llama(PlacedLlama):
    """llama-cpp-python's Llama, with all its options, which can also use other computers.

    `rpc_servers` are HOST:PORT of stock rpc-servers, or names of paired computers. `tensor_split` and
    `main_gpu` count this computer first (its GPUs, or its CPU if it has none), then each server's devices.
    `tensor_overrides` maps patterns to devices: a number in that order, or an id like `desk/CUDA0`.
    Losing a server in the middle of a call ends this process, as in llama.cpp.
    """

    __module__ = "packtrain"  # for pickles
    _remote: RemoteDevices | None = None
    _files: FileWatch | None = None
    _is_inherited = False

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        rpc_servers: str | Iterable[str] | None = None,
        tensor_overrides: Mapping[str, str | int] | None = None,
        repack: bool = False,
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
        self._repack, path = repack, os.fspath(model_path)
        remote = RemoteDevices()
        if self.rpc_servers:
            self._remote = remote
            _with_servers.add(self)
        try:
            placement = LlamaPlacement(path, remote)
            for name in self.rpc_servers:
                placement.add_server(name, self)
            self.device_ids = [each.id for each in placement.devices]
            options = placement.options(options, self.tensor_overrides)
            placement.supply(options)
            super().__init__(path, {"use_extra_bufts": repack}, **options)
            if options.get("use_mmap", True):
                self._files = FileWatch([str(each) for each in parts_of(Path(path))], heeds_change_time=False)
        except BaseException as error:
            loss = remote.loss
            self.close()
            if loss and isinstance(error, ValueError):
                raise loss from None
            raise

    def close(self) -> None:
        """Frees the model, here and on its servers."""
        if self._is_inherited or (self._remote and sys.is_finalizing()):
            return
        remote, self._remote = self._remote, None
        _with_servers.discard(self)
        super().close()
        files, self._files = self._files, None
        if files:
            files.close()
        self._model = self._ctx = self.tokenizer_ = _Closed()  # type: ignore[assignment]
        if remote:
            remote.close()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        ours = {"rpc_servers": self.rpc_servers, "tensor_overrides": self.tensor_overrides}
        return state | ours | {"repack": self._repack}

    # Every computation begins here, so a lost server or an overwritten file costs only an exception.
    @property
    def _ctx(self) -> LlamaContext:
        if self._is_inherited:
            raise PacktrainError(FORKED)
        if self._remote and (loss := self._remote.loss):
            raise loss.with_traceback(None)
        if self._files:
            self._files.check()
        return self._context

    @_ctx.setter
    def _ctx(self, context: LlamaContext) -> None:
        self._context = context
