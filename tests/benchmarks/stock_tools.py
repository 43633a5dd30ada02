"""llama.cpp's own programs, from the engine's source without our changes, built once."""

import functools
import tempfile
from pathlib import Path

from filelock import FileLock

from tests.support.engine_recipe import recipe

TOOLS = ["llama-server", "ggml-rpc-server", "llama-bench", "llama-quantize", "llama-gguf-split"]
OPTIONS = [
    *recipe.cmake_options("cpu"),
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    # The programs must find their libraries after the folder has moved to the cache.
    "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "-DCMAKE_INSTALL_RPATH=$ORIGIN",
]


def tool(name):
    """The path of one of TOOLS. The first call ever takes several minutes."""
    return _built() / name


@functools.cache
def _built():
    folder = recipe.CACHE / f"stock-{recipe.RELEASE}-{recipe.digest((OPTIONS, TOOLS, recipe.cpu_features()))}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=recipe.CACHE) as scratch:
                build = Path(scratch, "build")
                # All of it: llama-server needs the chat app that the recipe leaves out.
                recipe.unpack(recipe.download_source(), Path(scratch), lambda name: True)
                recipe.run_cmake(Path(scratch, recipe.LLAMA_TREE), build, OPTIONS, TOOLS)
                (build / "bin").rename(folder)
    return folder
