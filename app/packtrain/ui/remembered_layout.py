"""The window's size, place and open panels. Not in the database, which opens only after the window shows."""

from PySide6.QtCore import QByteArray, QSettings

from packtrain.storage.home import Home
from packtrain.ui.window import Window

_PANELS = ("shows_sidebar", "shows_computers")


def remember_layout(window: Window, home: Home) -> None:
    """Restores it now, and notes it when the window closes."""
    saved = QSettings(str(home.root / "window.ini"), QSettings.Format.IniFormat, window)
    keeper = window.controls.keeper
    if isinstance(geometry := saved.value("geometry"), QByteArray):
        window.restoreGeometry(geometry)
    keeper.update(**{panel: saved.value(panel, True, bool) for panel in _PANELS})

    def note() -> None:
        saved.setValue("geometry", window.saveGeometry())
        for panel in _PANELS:
            saved.setValue(panel, getattr(keeper.state, panel))
        saved.sync()

    window.was_hidden.connect(note)
