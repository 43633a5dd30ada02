from PySide6.QtWidgets import QWidget

from packtrain.storage.settings import Settings
from packtrain.ui.actions.serving import ServeActions
from packtrain.ui.look.buttons import Button, CopyButton, TickBox
from packtrain.ui.look.fields import TextField
from packtrain.ui.look.labels import Label, Line, Paragraph
from packtrain.ui.look.layouts import SPACE, Frame, column, frame, row
from packtrain.ui.state import State

UNENCRYPTED = (
    "Anyone with the key can call it. Plain HTTP is not encrypted, so use it on a network you trust."
)


class ApiSection(Frame):
    """The settings of the HTTP API."""

    def __init__(self, actions: ServeActions) -> None:
        super().__init__("card")
        self.switch = TickBox("Serve an OpenAI-compatible API", lambda on: actions.change(serves_api=on))
        self.for_others = TickBox("Also to other computers", lambda on: actions.change(api_for_others=on))
        self.port = TextField("Port", actions.set_port)
        self.port.setFixedWidth(70)
        self.url, self.key = Line(), Line()
        self.copy_url = CopyButton("Copy the URL", self.url.text)
        self.copy_key = CopyButton("Copy the key", self.key.text)
        self.renew = Button(
            "Make a new key", actions.renew_key, icon="refresh-cw", kind="quiet", icon_only=True
        )
        self._purpose = Label("Lets other programs use your models.", "small")
        self.note = Paragraph(kind="small")
        self.problem = Paragraph(kind="bad")
        self._options, self._values = QWidget(), QWidget()
        self._options.setLayout(row(self.for_others, row(Label("Port"), self.port), spacing=20))
        values = row(_chip("URL", self.url, self.copy_url), _chip("Key", self.key, self.copy_key, self.renew))
        values.setStretch(0, 4)
        values.setStretch(1, 5)
        self._values.setLayout(values)
        top = row(self.switch, SPACE, self._purpose, self._options)
        self.switch.setMinimumHeight(30)
        self.setLayout(column(top, self._values, self.note, self.problem, margins=(16, 10)))

    def show_state(self, state: State, settings: Settings) -> None:
        is_on = settings.serves_api
        self.switch.setChecked(is_on)
        self.for_others.setChecked(settings.api_for_others)
        self.port.show_text(str(settings.api_port))
        self.url.setText(state.api_url or ("Not serving" if state.api_problem else "Starting…"))
        self.copy_url.setEnabled(bool(state.api_url))
        self.key.setText(settings.api_key)
        self._purpose.setVisible(not is_on)
        self._options.setVisible(is_on)
        self._values.setVisible(is_on)
        self.note.say(UNENCRYPTED if is_on and settings.api_for_others and not state.api_problem else "")
        self.problem.say(state.api_problem)


def _chip(caption: str, value: Line, *buttons: Button) -> Frame:
    made = frame("chip", row(Label(caption, "small"), value, row(*buttons, spacing=0), grow=1))
    made.setContentsMargins(10, 2, 2, 2)
    return made
