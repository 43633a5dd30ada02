"""The loader's bar of layers, whose boundaries can be dragged."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent

from packtrain.ui.look.bar import Bar
from packtrain.ui.look.theme import LIGHT, current_theme
from packtrain.ui.wording import device_title, dotted

HEIGHT = 26
# How near to a boundary a press takes hold of it.
REACH = 10


class Segment(NamedTuple):
    """One device's part of the bar."""

    device_id: str
    colour: int
    layers: int


class LayerBar(Bar):
    """The layers in the order that a token passes them. The sliders do the same job for a keyboard."""

    def __init__(self, on_drag: Callable[[str, str, int], object]) -> None:
        super().__init__("Layers by device", HEIGHT)
        self.segments: list[Segment] = []
        self._on_drag = on_drag
        self._latest: Sequence[Segment] = ()
        self._held: int | None = None
        self.setMouseTracking(True)

    def show_segments(self, segments: Sequence[Segment]) -> None:
        self._latest = segments
        order = [each.device_id for each in self.segments]
        if sorted(order) != sorted(each.device_id for each in segments):
            self._held = None
        # A drag can move the runner, and so change the order. That must not happen under the pointer.
        is_held = self._held is not None
        self.segments = sorted(segments, key=lambda each: order.index(each.device_id) if is_held else 0)
        self.show_parts([(each.colour, each.layers) for each in self.segments], self._layers)
        self.update()

    def x_of(self, layer: int) -> float:
        return self.width() * layer / self._layers

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._held = self._boundary_near(event.position().x())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._held = None
        self.show_segments(self._latest)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x = event.position().x()
        if self._held is None:
            is_near = self._boundary_near(x) is not None
            self.setCursor(Qt.CursorShape.SplitHCursor if is_near else Qt.CursorShape.ArrowCursor)
            return
        left, right = self.segments[self._held : self._held + 2]
        moved = round(x / self.x_of(1)) - self._ends[self._held]
        if moved:
            self._on_drag(left.device_id, right.device_id, left.layers + moved)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QColor(LIGHT.text))  # the devices' colours are the same in both themes
            for segment, end in zip(self.segments, self._ends, strict=True):
                area = QRectF(self.x_of(end - segment.layers), 0, self.x_of(segment.layers), HEIGHT)
                labels = (dotted(device_title(segment.device_id), str(segment.layers)), str(segment.layers))
                room = area.width() - 2 * REACH
                fitting = (each for each in labels if self.fontMetrics().horizontalAdvance(each) < room)
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter, next(fitting, ""))
            painter.setPen(QColor(current_theme().faint))
            painter.setBrush(QColor("white"))
            for end in self._ends[:-1]:
                painter.drawRoundedRect(QRectF(self.x_of(end) - 4, 3.5, 8, HEIGHT - 7), 4, 4)

    @property
    def _layers(self) -> int:
        return max(1, sum(each.layers for each in self.segments))

    @property
    def _ends(self) -> list[int]:
        return list(accumulate(each.layers for each in self.segments))

    def _boundary_near(self, x: float) -> int | None:
        distances = [abs(self.x_of(end) - x) for end in self._ends[:-1]]
        return distances.index(min(distances)) if distances and min(distances) <= REACH else None
