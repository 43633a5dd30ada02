import subprocess
import sys

import pytest

from packtrain.errors import INTERRUPTED

# A signal that another thread takes does not interrupt the loop's sleep. Nor does one that comes just before.
PROGRAM = """
import asyncio, signal, threading
from packtrain.cli.app import packtrain, run_command
from packtrain.cli.running import on_node

@packtrain.command()
@on_node
async def wait(run):
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    await asyncio.Future()

run_command()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_ctrl_c_wakes_a_command_that_has_nothing_else_to_wake_it():
    assert subprocess.run([sys.executable, "-c", PROGRAM, "wait"], timeout=30).returncode == INTERRUPTED
