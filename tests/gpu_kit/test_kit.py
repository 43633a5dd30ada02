"""The kit's own logic. Its real steps take minutes, and CUDA's files here are empty stand-ins."""

import sys

import pytest

from tests.gpu_kit import cuda_toolkit, kit


class ScriptedWorkshop(kit.Workshop):
    """Each step runs the next of its Python lines."""

    def __init__(self, folder, **lines):
        super().__init__(folder, "cpu")
        self.python, self.lines = sys.executable, lines
        for each in (self.results, self.project):
            each.mkdir()

    def command(self, step):
        (self.folder / "step.py").write_text(self.lines[step].pop(0))
        return ["step"]


def test_an_unfinished_build_goes_on_and_a_failed_check_does_not_stop_the_next(tmp_path):
    workshop = ScriptedWorkshop(
        tmp_path,
        build=["import signal; signal.pause()", ""],
        doctor=["exit(3)", ""],
        job=["print('a reply')"],
    )
    assert kit.work_through(workshop, None, 0.2) == kit.RUN_AGAIN
    assert kit.work_through(workshop, None, 60) == 1
    assert (workshop.results / "job.log").read_text() == "a reply\n"
    assert kit.work_through(workshop, None, 60) == 1
    assert kit.work_through(workshop, ["doctor"], 60) == 0
    assert not any(workshop.lines.values())


def test_nothing_is_tried_after_a_failed_build(tmp_path):
    workshop = ScriptedWorkshop(tmp_path, build=["exit(1)"])
    assert kit.work_through(workshop, None, 60) == 1


def folder_with(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_cuda_is_gathered_from_a_toolkit_and_a_package_of_the_same_version(tmp_path):
    toolkit = folder_with(
        tmp_path / "toolkit", "bin/nvcc", "lib64/libcudart.so.13", "lib64/libcudart_static.a"
    )
    older, package = (
        folder_with(
            tmp_path / f"cu{major}",
            *(f"lib/lib{name}.so.{major}" for name in ("cublas", "cublasLt")),
            *("include/cublas_v2.h", "include/nvml.h", "include/cuda_runtime.h"),
        )
        for major in (12, 13)
    )
    gathered = tmp_path / "gathered"
    with pytest.raises(SystemExit, match=r"libcublas.so.13 was not found"):
        cuda_toolkit.gather([toolkit, older], gathered, None)

    assert "-DGGML_CUDA_NO_VMM=ON" in cuda_toolkit.gather([older, toolkit, package], gathered, None)
    assert (gathered / "lib/libcublas.so").resolve() == package / "lib/libcublas.so.13"
    assert sorted(each.name for each in (gathered / "include").iterdir()) == ["cublas_v2.h", "nvml.h"]
    assert (gathered / "include/cublas_v2.h").resolve().is_relative_to(package)
    assert "-DCUDA_cuda_driver_LIBRARY=driver" in cuda_toolkit.gather([toolkit, package], gathered, "driver")
