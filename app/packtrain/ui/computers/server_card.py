from packtrain.node.events import Computer
from packtrain.ui.actions.pairing import PairActions
from packtrain.ui.computers.device_meter import DeviceMeters
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Line, Paragraph
from packtrain.ui.look.layouts import SPACE, Frame, column, frame, row
from packtrain.ui.state import State
from packtrain.ui.wording import dotted


class ServerCard(Frame):
    """The card of a stock rpc-server. Its address is the title, since anyone can announce any name."""

    computer: Computer

    def __init__(self, actions: PairActions) -> None:
        super().__init__("card")
        self._name = Line(kind="strong")
        self.status = Line(kind="small")
        self.use = Button("Use", lambda: actions.ask("use server", self.computer))
        self.remove = Button("Remove", lambda: actions.ask("remove server", self.computer), kind="quiet")
        self.meters = DeviceMeters()
        self.note = Paragraph(kind="small")
        self.retry = Button("Check again", lambda: actions.greet_server(self.computer), icon="refresh-cw")
        self._retrying = frame("", row(self.retry, SPACE))
        title = column(self._name, self.status, spacing=1)
        heading = row(Picture("icons/link", "text", 20), title, self.use, self.remove, spacing=10, grow=1)
        self.setLayout(column(heading, self.meters, self.note, self._retrying, spacing=12, margins=(14, 14)))

    def show_computer(self, computer: Computer, state: State) -> None:
        self.computer = computer
        self.setAccessibleName(computer.name)
        self._name.setText(computer.name)
        delay = "" if computer.round_trip_s is None else f"{computer.round_trip_s * 1000:.1f} ms"
        self.status.setText(dotted("Unencrypted", "unavailable" if computer.problem else delay))
        self.use.setVisible(not computer.lends)
        self.remove.setVisible(computer.lends)
        self.meters.show_devices(computer.devices, state)
        called = f" that calls itself {computer.announced_as}" if computer.announced_as else ""
        self.note.say(computer.problem or f"A plain llama.cpp server{called}.")
        self._retrying.setVisible(bool(computer.problem))
