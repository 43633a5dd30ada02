"""What this process may really use of the machine."""

import contextlib
import sys
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
PCI_DEVICES = Path("/sys/bus/pci/devices")


def default_threads() -> int:
    """Physical cores within the affinity. More threads than that cost seconds a token."""
    cores = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return min(cores, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else cores


def available_memory(cgroup: Path = CGROUP) -> int:
    """RAM that can be had without swapping, and within a container's limit."""
    available: int = psutil.virtual_memory().available
    try:
        limit = int((cgroup / "memory.max").read_text())
        use = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # no container, or "max"
        return available
    return max(0, min(available, limit - int(use["anon"]) - int(use["shmem"])))


class ResidentMemory:
    """The RAM that a process has filled. The system calls what it has only allocated available."""

    def __init__(self, pid: int, *, from_now: bool = False) -> None:
        self._processes: list[psutil.Process] = []
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # On Windows, a virtual environment's Python is only a launcher for the real one.
            self._processes = [process, *process.children()]
        self._start = self._now() if from_now else 0

    @property
    def bytes(self) -> int:
        return max(0, self._now() - self._start)

    def _now(self) -> int:
        with contextlib.suppress(psutil.Error):
            # Only Linux tells how much of it is mapped from files.
            uses = [each.memory_info() for each in self._processes]
            return sum(each.rss - getattr(each, "shared", 0) for each in uses)
        return 0


if sys.platform == "darwin":

    def memory_for_gpu() -> int:
        """RAM that a GPU with unified memory can have. macOS compresses or evicts all that is not wired."""
        memory = psutil.virtual_memory()
        return max(0, memory.total - memory.wired)

else:
    memory_for_gpu = available_memory


def cpu_seconds_of_others() -> float:
    """The processor time of other programs. Only a difference between two readings has meaning."""
    everyone, own = psutil.cpu_times(), psutil.Process().cpu_times()
    seconds: float = everyone.user + everyone.system - own.user - own.system
    return seconds
