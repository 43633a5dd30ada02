"""The dialog for one chat's options."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict
from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QDoubleSpinBox, QLineEdit, QPlainTextEdit, QWidget

from packtrain.protocol.sampling import SamplingDefaults
from packtrain.ui.actions.chatting import ChatActions
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.dialog import Dialog
from packtrain.ui.look.fields import captioned
from packtrain.ui.look.labels import Label, Paragraph
from packtrain.ui.look.layouts import SPACE, column, row
from packtrain.ui.state import State


class NumberField(QDoubleSpinBox):
    """A field for a number. Where `unset` is given, zero is shown as that and stands for no number."""

    def __init__(
        self, name: str, most: float, on_change: Callable[[object], object], unset: str = ""
    ) -> None:
        is_whole = isinstance(most, int)
        super().__init__(decimals=0 if is_whole else 2, maximum=most, singleStep=1 if is_whole else 0.05)
        self.setButtonSymbols(self.ButtonSymbols.NoButtons)
        self.setSpecialValueText(unset)
        self.setKeyboardTracking(False)
        for part in (self, *self.findChildren(QLineEdit)):
            part.setAccessibleName(name)
        self.valueChanged.connect(
            lambda value: on_change(None if unset and not value else round(value) if is_whole else value)
        )

    def show_number(self, number: float | None) -> None:
        if (number or 0) != self.value():
            with QSignalBlocker(self):
                self.setValue(number or 0)


class OptionsDialog(Dialog):
    """A chat's system prompt and sampling."""

    def __init__(self, parent: QWidget, actions: ChatActions) -> None:
        super().__init__(parent, "Chat settings", 520, actions.close_options)
        self._actions = actions
        self.system = QPlainTextEdit(tabChangesFocus=True, placeholderText="How the model should answer")
        self.system.setAccessibleName("System prompt")
        self.system.setFixedHeight(130)
        self.system.textChanged.connect(lambda: actions.set_system(self.system.toPlainText()))
        self.numbers = {
            field: NumberField(name, most, partial(actions.set_sampling, field), unset)
            for field, name, most, unset in (
                ("temperature", "Temperature", 2.0, ""),
                ("max_tokens", "Longest reply, in tokens", 1_000_000, "No limit"),
                ("seed", "Seed", 2**31, "Random"),
                ("top_k", "Top K", 1000, ""),
                ("top_p", "Top P", 1.0, ""),
                ("min_p", "Min P", 1.0, ""),
            )
        }
        fields = [captioned(each) for each in self.numbers.values()]
        grid = row(
            *(column(*pair, spacing=12) for pair in zip(fields[:3], fields[3:], strict=True)), spacing=12
        )
        self.reset = Button("Reset sampling", actions.reset_sampling, kind="quiet")
        self.finish = Button("Done", self.reject, kind="primary")
        heading = column(
            Label("Chat settings", "heading"),
            Paragraph("For this chat, from its next reply. The defaults are the model's own.", "muted"),
            spacing=2,
        )
        buttons = row(self.reset, SPACE, self.finish)
        self.setLayout(column(heading, captioned(self.system), grid, buttons, spacing=16, margins=(24, 22)))

    def reject(self) -> None:
        self.setFocus()  # a number counts once its field is left
        super().reject()

    def show_state(self, state: State) -> None:
        if state.shows_chat_options and not self.isVisible():
            with QSignalBlocker(self.system):
                self.system.setPlainText(state.conversation.system)
        if state.shows_chat_options:
            chosen, model = self._actions.chosen_sampling, state.chosen_model
            defaults = model.sampling if model else SamplingDefaults()
            for field, value in (asdict(chosen) | asdict(defaults.overridden_by(chosen))).items():
                if field in self.numbers:
                    self.numbers[field].show_number(value)
        self.set_open(state.shows_chat_options)
