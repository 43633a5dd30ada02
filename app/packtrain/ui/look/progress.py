from PySide6.QtWidgets import QProgressBar

from packtrain.protocol.framing import Progress

STEPS = 1000


class ProgressBar(QProgressBar):
    """Shows how far some work has got, or only that it goes on."""

    def __init__(self) -> None:
        super().__init__(textVisible=False)
        self.setAccessibleName("Progress")

    def show_work(self, is_working: bool, progress: Progress | None = None) -> None:
        self.setVisible(is_working)
        # A range of zero says that work goes on, without claiming to know how far it is.
        self.setMaximum(STEPS if progress or not is_working else 0)
        self.setValue(round(progress.fraction * STEPS) if progress else 0)
