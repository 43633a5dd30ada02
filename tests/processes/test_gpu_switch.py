"""The real crashing driver is in tests/installers, since it takes an engine with Vulkan."""

import os
import sys
from unittest import mock

import pytest

from packtrain.processes import child
from packtrain.processes.gpu_switch import gpu_fault
from packtrain.processes.probe import check_device, list_devices

# A child whose engine has a GPU back end, which crashes as it is asked for its devices.
WITH_BAD_DRIVER = """
import signal
from packtrain import launch
from packtrain.engine.native import bindings
from packtrain.processes.gpu_switch import still_on
count = bindings.device_count
bindings.built_backends = lambda: ("CPU", "Vulkan")
bindings.device_count = lambda: count() if not still_on(["Vulkan"]) else signal.raise_signal(signal.SIGABRT)
launch.main()
"""


@pytest.fixture(autouse=True)
def restored_environment():
    with mock.patch.dict(os.environ):
        yield


async def test_after_a_driver_crashes_later_children_leave_it_alone(monkeypatch):
    monkeypatch.setattr(child, "own_program", lambda: [sys.executable, "-c", WITH_BAD_DRIVER])
    assert not gpu_fault()
    inventory = await list_devices()
    assert "CPU" in [each.name for each in inventory.devices]
    assert "driver crashed, so the CPU is used" in inventory.problems[0]
    await check_device("CPU")
    assert (await list_devices()).problems == inventory.problems
