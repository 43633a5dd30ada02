from collections.abc import Callable
from typing import Generic, TypeVar

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor, QKeyEvent, QPalette
from PySide6.QtWidgets import (
    QHeaderView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeWidget,
    QTreeWidgetItem,
)

from packtrain.ui.look.theme import current_theme

V = TypeVar("V")


class _MutedAfterFirst(QStyledItemDelegate):
    def initStyleOption(
        self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().initStyleOption(option, index)
        if index.column():
            option.palette.setColor(QPalette.ColorRole.Text, QColor(current_theme().muted))


class Table(QTreeWidget, Generic[V]):
    """A table with a row for each value. The first column takes the spare room."""

    def __init__(self, name: str, on_choose: Callable[[V], object], *, one_click: bool = True) -> None:
        super().__init__()
        self.rows: dict[V, tuple[str, ...]] = {}
        self._on_choose = on_choose
        self.setAccessibleName(name)
        self.setItemDelegate(_MutedAfterFirst(self))
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setStretchLastSection(False)
        (self.itemClicked if one_click else self.itemDoubleClicked).connect(self._choose)

    @property
    def selected(self) -> V | None:
        return next(map(self._value_of, self.selectedItems()), None)

    def show_rows(self, rows: dict[V, tuple[str, ...]]) -> None:
        if list(rows.items()) == list(self.rows.items()):
            return
        selected = self.selected
        if list(rows) != list(self.rows):
            self.clear()
            self.addTopLevelItems([QTreeWidgetItem() for _ in rows])
        self.rows = rows
        self.setColumnCount(max(map(len, rows.values()), default=1))
        for index, (value, cells) in enumerate(rows.items()):
            item = self.topLevelItem(index)
            assert item
            for column, cell in enumerate(cells):
                item.setText(column, cell)
            if value == selected:
                self.setCurrentItem(item)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column in range(1, self.columnCount()):
            self.resizeColumnToContents(column)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and (item := self.currentItem()):
            self._choose(item)
        else:
            super().keyPressEvent(event)

    def _value_of(self, item: QTreeWidgetItem) -> V:
        return list(self.rows)[self.indexOfTopLevelItem(item)]

    def _choose(self, item: QTreeWidgetItem) -> None:
        self.window().setFocus()  # or it would pass to a button when the table is hidden
        self._on_choose(self._value_of(item))
