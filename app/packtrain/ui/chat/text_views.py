"""Selectable text that is as tall as its content."""

import math

from PySide6.QtCore import QEvent, QSize, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QTextCursor
from PySide6.QtWidgets import QSizePolicy, QTextBrowser

from packtrain.ui.chat.markdown import is_web_link, style_sheet, to_html
from packtrain.ui.look.labels import set_tooltip
from packtrain.ui.look.theme import Theme, current_theme


class TextView(QTextBrowser):
    """Read-only text that loads nothing from the disk or the network."""

    def __init__(self, name: str, kind: str = "") -> None:
        super().__init__()
        self.setProperty("kind", kind)
        self.setAcceptDrops(False)
        self.setUndoRedoEnabled(False)
        self.setAccessibleName(name)
        self.setOpenLinks(False)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.document().setDocumentMargin(0)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self.horizontalScrollBar().rangeChanged.connect(self._fit)

    def loadResource(self, kind: int, name: QUrl | str) -> bytes:
        """Not None, which would have Qt read the file itself."""
        return b""

    def _fit(self) -> None:
        bar = self.horizontalScrollBar()
        height = math.ceil(self.document().size().height())
        self.setFixedHeight(height + (bar.sizeHint().height() if bar.maximum() else 0))


class PromptView(TextView):
    """The user's message as plain text, no wider than it needs."""

    def __init__(self) -> None:
        super().__init__("Your message")
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self._text = ""

    def show_text(self, text: str) -> None:
        if text != self._text:
            self._text = text
            self.setPlainText(text)
            self.updateGeometry()

    def sizeHint(self) -> QSize:
        width = self.fontMetrics().size(Qt.TextFlag.TextExpandTabs, self._text[:2000]).width()
        return QSize(min(width + 4, 540), self.height())

    def minimumSizeHint(self) -> QSize:
        return QSize(1, self.height())


class ProseView(TextView):
    """A reply's Markdown other than code."""

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(name, kind)
        self.markdown = ""
        self._theme: Theme | None = None
        self.document().setIndentWidth(24)
        self.anchorClicked.connect(self._open_link)
        self.highlighted.connect(self._show_link)

    def show_markdown(self, markdown: str) -> None:
        if markdown != self.markdown:
            self.markdown = markdown
            self._render()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._theme != current_theme():
            self._render()

    def _render(self) -> None:
        cursor = self.textCursor()
        anchor, position = cursor.anchor(), cursor.position()
        if self._theme != current_theme():
            self._theme = current_theme()
            self.document().setDefaultStyleSheet(style_sheet(self._theme))
        self.setHtml(to_html(self.markdown))
        # What the reader has selected stays selected while the reply grows.
        if anchor != position and max(anchor, position) < self.document().characterCount():
            cursor = self.textCursor()
            cursor.setPosition(anchor)
            cursor.setPosition(position, QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(cursor)

    def _open_link(self, url: QUrl) -> None:
        if is_web_link(url.toString()):
            QDesktopServices.openUrl(url)

    def _show_link(self, url: QUrl) -> None:
        set_tooltip(self, url.toString())
