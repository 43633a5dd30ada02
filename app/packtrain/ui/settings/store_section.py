from pathlib import Path

from PySide6.QtWidgets import QWidget

from packtrain.storage.settings import Settings
from packtrain.store.store import StoredModel
from packtrain.ui.actions.configuring import SettingsActions
from packtrain.ui.look.bar import Bar
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.fields import SizeField, ask_for_path
from packtrain.ui.look.labels import Label, Line, Paragraph
from packtrain.ui.look.layouts import SPACE, Frame, KeyedColumn, SnugScroller, column, row
from packtrain.ui.state import SettingsPage
from packtrain.ui.wording import dotted
from packtrain.units import format_size

PURPOSE = "Weights from other computers are kept, so each is sent only once."


class StoreSection(Frame):
    """The store's contents, limit and folder."""

    def __init__(self, actions: SettingsActions) -> None:
        super().__init__("card")
        self.usage = Line()
        self.folder = Line(kind="small")
        self._bar = Bar("Store in use", height=6)
        self.models = KeyedColumn[StoredModel, QWidget](_model_row, spacing=4)
        self.limit = SizeField("Store limit", actions.limit_store, format_size(Settings().store_limit_bytes))
        self.relocate = Button(
            "Move…",
            lambda: ask_for_path(self, "Move the store to", Path.home(), actions.move_store),
            icon="folder-open",
        )
        self.empty = Button("Empty", actions.empty_store, icon="trash-2")
        self.setLayout(
            column(
                column(Label("Store", "strong"), Paragraph(PURPOSE, "small"), spacing=4),
                column(self.usage, self._bar, self.folder, spacing=5),
                SnugScroller(column(self.models, SPACE, spacing=0), least=0),
                row(Label("Keep at most"), self.limit, self.relocate, self.empty, grow=1),
                spacing=10,
                margins=(16, 14),
                grow=2,
            )
        )

    def show_page(self, page: SettingsPage) -> None:
        store = page.store
        self.setEnabled(store is not None and not page.work)
        if not store:
            self.usage.setText("Looking…")
            return
        self.usage.setText(
            page.work or f"{format_size(store.bytes)} of {format_size(store.limit_bytes)} used"
        )
        self._bar.show_parts([(0, store.bytes)], max(store.limit_bytes, store.bytes))
        self.folder.setText(f"In {store.folder}")
        self.models.arrange(store.models)
        self.limit.show_size(store.limit_bytes)
        self.empty.setEnabled(any(not each.in_use for each in store.models))


def _model_row(model: StoredModel) -> QWidget:
    made = QWidget()
    size = Label(dotted("in use" if model.in_use else "", format_size(model.bytes)), "small")
    made.setLayout(row(Line(model.name), size, grow=0))
    return made
