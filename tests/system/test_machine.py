import psutil

from packtrain.system.machine import available_memory, default_threads
from packtrain.units import MB


def test_a_containers_limit_caps_available_memory(tmp_path):
    (tmp_path / "memory.max").write_text(f"{300 * MB}\n")
    (tmp_path / "memory.stat").write_text(f"anon {100 * MB}\nfile {150 * MB}\nshmem 0\n")
    assert available_memory(tmp_path) == 200 * MB
    (tmp_path / "memory.max").write_text("max\n")
    assert 200 * MB < available_memory(tmp_path) < psutil.virtual_memory().total


def test_threads_stay_within_the_affinity():
    process = psutil.Process()
    before = process.cpu_affinity()
    process.cpu_affinity(before[:1])
    try:
        assert default_threads() == 1
    finally:
        process.cpu_affinity(before)
