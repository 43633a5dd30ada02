from pathlib import Path

from msgspec.structs import replace

from packtrain.chat.archive import ChatEntry
from packtrain.chat.conversation import Draft
from packtrain.chat.export import Format
from packtrain.ui.actions.base import Actions
from packtrain.ui.actions.chatting import ChatActions
from packtrain.ui.bridge import Bridge, Command
from packtrain.ui.state_keeper import Store


class HistoryActions(Actions):
    def __init__(self, store: Store, bridge: Bridge, chat: ChatActions) -> None:
        super().__init__(store, bridge)
        self._chat = chat

    def start(self) -> None:
        typed = self._store.state.whole_draft
        self._open(lambda node: node.history.start(anew=bool(typed.text)))
        self._chat.change_draft(typed)

    def open(self, chat: str) -> None:
        if chat != self._store.state.conversation.id:
            self._open(lambda node: node.history.open(chat))

    def start_new(self) -> None:
        self._open(lambda node: node.history.open())

    def search(self, words: str) -> None:
        self._change(search=words)
        self._bridge.run(lambda node: node.history.search(words), self._store.report)

    def list_more(self) -> None:
        if self._store.state.chats.has_more:
            self._change(has_more=False)
            self._bridge.run(lambda node: node.history.list_more(), self._store.report)

    def rename(self, chat: ChatEntry, title: str) -> None:
        self._bridge.run(lambda node: node.history.rename(chat.id, title), self._store.report)

    def delete(self, chat: ChatEntry) -> None:
        self._bridge.run(
            lambda node: node.history.delete(chat.id),
            self._store.report,
            lambda _: self._change(deleted=(*self._store.state.chats.deleted, chat)),
        )

    def undo_delete(self) -> None:
        *earlier, chat = self._store.state.chats.deleted
        self._change(deleted=tuple(earlier))
        self._bridge.run(lambda node: node.history.bring_back(chat.id), self._store.report)

    def dismiss_undo(self) -> None:
        self._change(deleted=())

    def export(self, chat: ChatEntry, path: Path, format: Format) -> None:
        self._bridge.run(lambda node: node.history.export(chat, path, format), self._store.report)

    def _open(self, command: Command[None]) -> None:
        """What is typed meanwhile joins the draft of the chat that opens."""
        left = Draft() if self._store.state.is_opening_chat else self._store.state.whole_draft

        def opened(_: None) -> None:
            if (draft := self._store.state.whole_draft) != Draft():
                self._chat.change_draft(draft)

        def failed(problem: str) -> None:
            state = self._store.state
            self._store.update(problem=problem, is_opening_chat=False)
            if state.is_opening_chat:
                self._chat.change_draft(left.followed_by(state.whole_draft))

        if not self._store.state.is_opening_chat:
            self._store.update(draft="", attachments=(), editing=None, is_opening_chat=True)
        self._bridge.run(command, failed, opened)

    def _change(self, **changes: object) -> None:
        self._store.update(chats=replace(self._store.state.chats, **changes))
