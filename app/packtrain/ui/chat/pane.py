from pathlib import Path

from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QWidget

from packtrain.ui.chat.composer import Composer
from packtrain.ui.chat.header import ChatHeader
from packtrain.ui.chat.model_notices import ModelNotices
from packtrain.ui.chat.transcript import Transcript, reading_column
from packtrain.ui.chat.welcome import WelcomePage
from packtrain.ui.controls import Controls
from packtrain.ui.look.layouts import column, frame
from packtrain.ui.state import State


class ChatPane(QWidget):
    """The middle of the window: the header, the conversation and the composer."""

    def __init__(self, controls: Controls) -> None:
        super().__init__()
        self._actions = controls.chat
        self._chat = ""
        self.setAcceptDrops(True)
        self.header = ChatHeader(controls)
        self.welcome = WelcomePage(controls)
        self.transcript = Transcript(controls.chat)
        self.notices = ModelNotices(controls)
        self.composer = Composer(controls.chat)
        foot = reading_column(frame("", column(self.notices, self.composer, spacing=10)))
        layout = column(self.header, column(self.welcome, self.transcript), foot, spacing=0, grow=1)
        layout.setContentsMargins(0, 0, 0, 20)
        self.setLayout(layout)

    def show_state(self, state: State) -> None:
        self.welcome.setVisible(not state.conversation.exchanges)
        self.transcript.setVisible(bool(state.conversation.exchanges))
        for part in (self.header, self.welcome, self.transcript, self.notices, self.composer):
            part.show_state(state)
        if state.conversation.id != self._chat:
            self._chat = state.conversation.id
            self.composer.setFocus()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(_dropped_texts(event)))

    def dropEvent(self, event: QDropEvent) -> None:
        for path in _dropped_texts(event):
            self._actions.attach(path)
        event.acceptProposedAction()


def _dropped_texts(event: QDropEvent) -> list[Path]:
    """A model is left to the window."""
    paths = (Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile())
    return [path for path in paths if path.suffix.lower() != ".gguf"]
