"""Finds CUDA's parts for CMake. They may be spread over a toolkit and Python packages, with no link names."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

import psutil

LIBRARIES = ("cudart", "cublas", "cublasLt")


def candidate_roots():
    """Folders that may hold `bin`, `include` and `lib`, the likeliest first."""
    named = [os.environ.get(each) for each in ("CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH")]
    on_path = [Path(nvcc).resolve().parents[1] for nvcc in [shutil.which("nvcc")] if nvcc]
    sites = filter(None, [*os.environ.get("KIT_SITE_PACKAGES", "").split(os.pathsep), *sys.path])
    packages = [root for site in sites for root in sorted(Path(site).glob("nvidia/*"), reverse=True)]
    usual = [*sorted(Path("/usr/local").glob("cuda*")), Path("/opt/cuda")]
    return [*map(Path, filter(None, named)), *on_path, *usual, *packages, Path("/usr")]


def first_match(roots, *patterns):
    matches = (each for root in roots for pattern in patterns for each in sorted(root.glob(pattern)))
    return next(filter(Path.is_file, matches), None)


def required(roots, *patterns):
    return first_match(roots, *patterns) or sys.exit(
        f"CUDA's {patterns[0]} was not found; install it, or set CUDA_HOME. "
        f"Looked in: {', '.join(map(str, roots))}"
    )


def library_patterns(name):
    return [f"{folder}/{name}" for folder in ("lib", "lib64", "lib/*-linux-gnu", "targets/*/lib")]


def driver_library():
    """Wherever the system's loader finds it."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return next(Path(each.path) for each in psutil.Process().memory_maps() if "/libcuda.so" in each.path)


def gather(roots, folder, driver):
    """Links the libraries into `folder`/lib, for run time too. Returns CMake's options."""
    nvcc = required(roots, "bin/nvcc").resolve()
    roots = [nvcc.parents[1], *roots]
    shutil.rmtree(folder, ignore_errors=True)
    for part in ("lib", "include"):
        (folder / part).mkdir(parents=True)
    # cuBLAS has the same major version as the runtime.
    major = required(roots, *library_patterns("libcudart.so.[0-9][0-9]")).suffix
    options = {"CMAKE_CUDA_COMPILER": nvcc, "CUDAToolkit_ROOT": roots[0]}
    for name in LIBRARIES:
        library = required(roots, *library_patterns(f"lib{name}.so{major}"))
        for link in (library.name, f"lib{name}.so"):
            (folder / "lib" / link).symlink_to(library)
        options[f"CUDA_{name}_LIBRARY"] = folder / f"lib/lib{name}.so"
    options["CUDA_CUDART"] = options["CUDA_cudart_LIBRARY"]
    # Only these, and from beside the library: that folder's other headers may not be the compiler's own.
    beside = (folder / "lib/libcublas.so").readlink().parents[1]
    for header in required([beside, *roots], "include/cublas_v2.h").parent.glob("cublas*.h"):
        (folder / "include" / header.name).symlink_to(header)
    (folder / "include/nvml.h").symlink_to(required(roots, "include/nvml.h"))
    static = required(roots, *library_patterns("libcudart_static.a")).parent
    options["CMAKE_CUDA_FLAGS"] = f'-I"{folder}/include" -L"{static}"'
    if driver := driver or first_match(roots, *library_patterns("stubs/libcuda.so")):
        options["CUDA_cuda_driver_LIBRARY"] = driver
    else:
        options["GGML_CUDA_NO_VMM"] = "ON"  # the one part that calls the driver directly
    return [f"-D{name}={value}" for name, value in options.items()]
