import sys
from enum import StrEnum

CHILD_FLAG = "--child"


def own_program() -> list[str]:
    """A PyInstaller build is its own interpreter. -P keeps the current folder off the import path."""
    return [sys.executable] if getattr(sys, "frozen", False) else [sys.executable, "-P", "-m", "packtrain"]


class Role(StrEnum):
    CHECKUP = "checkup"
    GATE = "gate"
    HUB = "hub"
    PROBE = "probe"
    RUNNER = "runner"
    WORKER = "worker"
