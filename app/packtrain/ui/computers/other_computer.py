from packtrain.node.events import Computer
from packtrain.ui.actions.pairing import PairActions
from packtrain.ui.computers.device_meter import DeviceMeters
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Line, Paragraph
from packtrain.ui.look.layouts import Frame, column, row
from packtrain.ui.state import State
from packtrain.ui.wording import dotted


class OtherComputer(Frame):
    """The card of another computer that runs Packtrain."""

    def __init__(self, actions: PairActions) -> None:
        super().__init__("card")
        self.computer: Computer | None = None
        self._name = Line(kind="strong")
        self.status = Line(kind="small")
        self.pair = Button("Pair", lambda: actions.ask("pair", self.computer), kind="primary")
        self.unpair = Button("Unpair", lambda: actions.ask("unpair", self.computer), kind="quiet")
        self.use = Button("Use its devices", lambda: actions.ask("use", self.computer))
        self.meters = DeviceMeters()
        self.problem = Paragraph(kind="bad")
        self.note = Paragraph(kind="small")
        title = column(self._name, self.status, spacing=1)
        heading = row(Picture("icons/monitor", "text", 20), title, self.pair, self.unpair, spacing=10, grow=1)
        self.setLayout(
            column(heading, self.meters, self.problem, self.note, self.use, spacing=12, margins=(14, 14))
        )

    def show_computer(self, computer: Computer, state: State) -> None:
        self.computer = computer
        self.setAccessibleName(computer.name)
        self._name.setText(computer.name)
        self.status.setText(_status(computer))
        self.pair.setVisible(computer.can_pair)
        self.unpair.setVisible(computer.lends or computer.borrows or bool(computer.lends_for))
        self.use.setVisible(computer.offers)
        self.meters.show_devices(computer.devices, state)
        # Being paused or switched off is no fault.
        is_fault = not computer.paused and not _is_offline(computer)
        self.problem.say(state.reworded(computer.problem) or computer.warning if is_fault else "")
        self.note.say(_note(computer))


def _is_offline(computer: Computer) -> bool:
    return bool(computer.problem) and computer.round_trip_s is None and not computer.can_pair


def _note(computer: Computer) -> str:
    notes = [computer.problem] if _is_offline(computer) else []
    if computer.introduced_by and (computer.borrows or not computer.lends_for):
        notes.append(f"Introduced by {' and '.join(computer.introduced_by)}.")
    if computer.lends_for:
        notes.append(
            f"It is used only for the models of {' and '.join(computer.lends_for)}, never for yours."
        )
    if computer.offers:
        notes.append("It offers its devices in return.")
    if computer.lends and computer.borrows:
        notes.append("It may also use this computer.")
    return " ".join(notes)


def _status(computer: Computer) -> str:
    if computer.devices:
        delay = "" if computer.round_trip_s is None else f"{computer.round_trip_s * 1000:.1f} ms"
        return dotted("Ready", delay)
    if computer.paused:
        return "Paused by its owner"
    if _is_offline(computer):
        return "Offline"
    if computer.lends:
        return "Unavailable" if computer.problem else "Connecting…"
    if computer.borrows:
        return "May use this computer"
    if computer.lends_for:
        return "Introduced"
    return str(computer.addresses[0]) if computer.addresses else "Not paired"
