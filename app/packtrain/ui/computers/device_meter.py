"""Devices and their memory, on a computer's card."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from packtrain.planning.values.computers import Device
from packtrain.planning.values.names import is_server
from packtrain.ui.look.bar import Bar
from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Label, Line, set_tooltip
from packtrain.ui.look.layouts import KeyedColumn, column, row
from packtrain.ui.state import State
from packtrain.units import format_size


class DeviceMeter(QWidget):
    """A device's name, and how much of its memory is in use."""

    def __init__(self, is_gpu: bool) -> None:
        super().__init__()
        self._name = Line()
        self._free = Label(kind="small")
        self._bar = Bar("Memory in use", height=6)
        icon = Picture("icons/gpu" if is_gpu else "icons/cpu", size=15)
        self.setLayout(column(row(icon, self._name, spacing=7, grow=1), self._bar, self._free, spacing=5))

    def show_device(self, device: Device, colour: int) -> None:
        # A stock server does not name its devices, and cannot tell how much RAM is free.
        is_stock = is_server(device.node)
        self._name.setText(f"Device {device.name}" if is_stock else device.description or device.name)
        about = "About " if is_stock and device.uses_ram else ""
        whole = device.total_bytes
        described = f"{format_size(whole)}{'' if device.is_gpu else ' RAM'}"
        if device.limit_bytes is not None and device.limit_bytes < whole:
            whole = device.limit_bytes
            whose = "your" if device.is_local else "its owner's"
            described = f"{whose} limit of {format_size(whole)}"
        self._free.setText(f"{about}{format_size(device.free_bytes)} free of {described}")
        kept = f"Another {format_size(device.reserve_bytes)} is kept free for the GPU's driver."
        set_tooltip(self._free, kept if device.reserve_bytes else "")
        self._bar.show_parts([(colour, whole - device.free_bytes)], whole)


class DeviceMeters(KeyedColumn[tuple[str, bool], DeviceMeter]):
    """A meter for each of one computer's devices."""

    def __init__(self) -> None:
        super().__init__(lambda key: DeviceMeter(is_gpu=key[1]), spacing=12)

    def show_devices(self, devices: Sequence[Device], state: State) -> None:
        self.arrange((device.id, device.is_gpu) for device in devices)
        for device in devices:
            self.widgets[device.id, device.is_gpu].show_device(device, state.colour_of(device.id))
