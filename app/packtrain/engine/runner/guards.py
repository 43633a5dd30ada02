"""What watches over a runner's computation."""

from typing import NamedTuple

from packtrain.engine.remote.devices import PlannedDevices
from packtrain.engine.runner.inspector import Inspector
from packtrain.engine.runner.watchdog import Watchdog
from packtrain.storage.file_state import FileWatch


class Guards(NamedTuple):
    """Those that notice a hang, a changed file, the tunnels' traffic and a device's faults."""

    watchdog: Watchdog
    files: FileWatch
    remote: PlannedDevices
    inspector: Inspector
