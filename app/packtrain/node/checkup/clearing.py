"""Leaves nothing of a full check behind."""

import contextlib
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from packtrain.processes.child import KILL_DEADLINE_S

LOOK_EVERY_S = 0.02


def clear_away(processes: Sequence[psutil.Process], folder: Path) -> None:
    """Ends the processes, then deletes the folder. Else they could write again, or hold files on Windows."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + KILL_DEADLINE_S
    # Not psutil.wait_procs, which would take our own child's exit status from asyncio.
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_S)
    shutil.rmtree(folder, ignore_errors=True)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
