from collections.abc import Callable

from PySide6.QtCore import QEvent, QPoint
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

TOP_MARGIN = 12
# With its title bar, a dialog then fits a screen 720 pixels high. Lists in it scroll instead.
MAX_HEIGHT = 650


class Dialog(QDialog):
    """A dialog that is open while the state says so. Escape and the close button only ask for that to end."""

    def __init__(self, parent: QWidget, title: str, width: int, on_cancel: Callable[[], object]) -> None:
        super().__init__(parent)
        self._on_cancel = on_cancel
        self.setWindowTitle(title)
        self.setFixedWidth(width)

    def reject(self) -> None:
        self._on_cancel()

    def event(self, event: QEvent) -> bool:
        handled = super().event(event)
        if event.type() == QEvent.Type.LayoutRequest:
            self._fit()
        return handled

    def set_open(self, is_open: bool) -> None:
        if not is_open:
            self.hide()
        elif not self.isVisible():
            self._fit()
            self._place()
            if not isinstance(self.focusWidget(), QLineEdit):
                self.setFocus()  # or the first button would look chosen
            self.open()

    def _fit(self) -> None:
        """Qt does not fit a window to text that wraps."""
        if layout := self.layout():
            wraps = layout.hasHeightForWidth()
            wanted = layout.totalHeightForWidth(self.width()) if wraps else layout.sizeHint().height()
            self.setFixedHeight(min(wanted, MAX_HEIGHT))

    def _place(self) -> None:
        """Near the top, so that it can grow without moving under the pointer or off the screen."""
        if parent := self.parentWidget():
            self.move(parent.mapToGlobal(QPoint((parent.width() - self.width()) // 2, TOP_MARGIN)))
