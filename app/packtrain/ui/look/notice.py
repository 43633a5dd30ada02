from PySide6.QtWidgets import QWidget

from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Paragraph
from packtrain.ui.look.layouts import Frame, row


class Notice(Frame):
    """A problem or a remark, with the buttons that deal with it. Hidden while it has nothing to say."""

    def __init__(self, *buttons: QWidget, is_problem: bool = True) -> None:
        super().__init__("problem" if is_problem else "tinted")
        self._text = Paragraph(is_selectable=True)
        icon = Picture("icons/triangle-alert", "danger") if is_problem else Picture("icons/info", "link")
        self.setLayout(row(icon, self._text, *buttons, spacing=10, margins=(12, 10), grow=1))
        self.hide()

    def text(self) -> str:
        return self._text.text()

    def say(self, text: str) -> None:
        self._text.setText(text)
        self.setVisible(bool(text))
