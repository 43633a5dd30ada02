from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from packtrain.chat.attachments import Attachment
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Line
from packtrain.ui.look.layouts import KeyedColumn, frame, row
from packtrain.ui.wording import counted, dotted


class AttachmentRow(KeyedColumn[Attachment, QWidget]):
    """A message's attached files side by side, with their names cut short when there are many."""

    def __init__(self, on_remove: Callable[[Attachment], object] | None = None) -> None:
        super().__init__(self._chip, spacing=6)
        self._on_remove = on_remove
        self._layout.setDirection(self._layout.Direction.LeftToRight)
        self._layout.addStretch(1)

    def show_attachments(self, attachments: tuple[Attachment, ...]) -> None:
        self.arrange(attachments)

    def _chip(self, attachment: Attachment) -> QWidget:
        label = Line(dotted(attachment.name, counted(len(attachment.text.splitlines()), "line")), "small")
        label.setMinimumHeight(28)
        layout = row(Picture("icons/file-text", size=14), label, spacing=6, margins=(8, 0))
        if self._on_remove:
            remove = partial(self._on_remove, attachment)
            layout.addWidget(
                Button(f"Remove {attachment.name}", remove, icon="x", kind="quiet", icon_only=True)
            )
            layout.setContentsMargins(8, 0, 0, 0)
        return frame("chip", layout)
