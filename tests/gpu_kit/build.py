"""The kit's first step: the recipe's engine, from the kit's source. It can be stopped and go on."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from packtrain import ENGINE_FOLDER
from tests.gpu_kit import cuda_toolkit
from tests.support.engine_recipe import recipe


def cuda_options(folder):
    cards = recipe.output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()
    present = sorted({f"{each.replace('.', '')}-real" for each in cards if each.replace(".", "").isdigit()})
    architectures = os.environ.get("CUDAARCHS") or ";".join(present)
    if not architectures:
        sys.exit("nvidia-smi lists no GPU; check the driver, set CUDAARCHS, or choose another --backend.")
    found = cuda_toolkit.gather(cuda_toolkit.candidate_roots(), folder, cuda_toolkit.driver_library())
    return [*found, *recipe.cuda_options(architectures)]


def build(backend, source, folder):
    if missing := [each for each in ("cmake", "ninja", "c++") if not shutil.which(each)]:
        sys.exit(f"This computer lacks {' and '.join(missing)}; install that, or put it on PATH.")
    print(recipe.output_of("nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv"))
    options = [*recipe.cmake_options(backend), *(cuda_options(folder / "cuda") if backend == "cuda" else ())]
    print(*options, sep="\n")
    libraries = recipe.compile_libraries(folder / f"objects-{recipe.digest(options)}", options, source)
    shutil.copytree(libraries, ENGINE_FOLDER, dirs_exist_ok=True)
    # An engine that cannot be loaded is this step's failure.
    return subprocess.run([sys.executable, "-m", "packtrain", "devices"]).returncode


if __name__ == "__main__":
    sys.exit(build(sys.argv[1], *map(Path, sys.argv[2:])))
