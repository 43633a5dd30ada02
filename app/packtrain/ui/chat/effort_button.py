from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPoint
from PySide6.QtGui import QActionGroup
from PySide6.QtWidgets import QMenu

from packtrain.protocol.sampling import Effort, Efforts
from packtrain.ui.look.buttons import Button

_NAMES: dict[Effort, str] = {
    "none": "Off",
    "minimal": "Minimal",
    "low": "Low",
    "medium": "Medium",
    "high": "High",
    "xhigh": "Extra high",
    "max": "Maximum",
}


class EffortButton(Button):
    """Think: a switch if the model can only reason or not, and otherwise a menu of its levels."""

    def __init__(self, on_choose: Callable[[Effort], object]) -> None:
        super().__init__("Think", self._press, icon="brain", kind="quiet")
        self.setCheckable(True)
        self.levels = QMenu(self)
        self._one_of = QActionGroup(self)
        self._on_choose = on_choose
        self._efforts = Efforts()
        self._shown: Effort | None = None

    def show_effort(self, efforts: Efforts, chosen: Effort | None) -> None:
        self._efforts, self._shown = efforts, efforts.nearest(chosen)
        self.setVisible(len(efforts.levels) > 1)
        self.setChecked(self._shown != "none")
        level = f": {_NAMES[self._shown]}" if self._shown and not self._is_switch else ""
        self.relabel(f"Think{level}", "brain")

    @property
    def _is_switch(self) -> bool:
        return len(self._efforts.levels) == 2 and "none" in self._efforts.levels

    def _press(self) -> None:
        self.setChecked(self._shown != "none")  # until the state says otherwise
        if self._is_switch:
            self._on_choose(self._efforts.levels[1] if self._shown == "none" else "none")
            return
        self.levels.clear()
        for level in self._efforts.levels:
            name = _NAMES[level] + (" (the model's default)" if level == self._efforts.default else "")
            action = self._one_of.addAction(self.levels.addAction(name))
            action.setCheckable(True)
            action.setChecked(level == self._shown)
            action.triggered.connect(partial(self._choose, level))
        # Upwards, as the composer is at the window's foot.
        self.levels.popup(self.mapToGlobal(QPoint(0, -self.levels.sizeHint().height() - 4)))

    def _choose(self, level: Effort, *_: object) -> None:
        self._on_choose(level)
