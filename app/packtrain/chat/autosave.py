"""Writes chats as they change, and holds on to whatever could not be written yet."""

from dataclasses import dataclass

from msgspec.structs import replace

from packtrain.chat.archive import Archive
from packtrain.chat.conversation import Conversation, Draft
from packtrain.errors import PacktrainError
from packtrain.storage.database import Database


@dataclass
class _Changes:
    conversation: Conversation | None = None
    draft: Draft | None = None


class Autosave:
    """Writes chats, from one thread. After a failed write, as on a full disk, the next makes up for it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._archive = Archive(database)
        self._unwritten: dict[str, _Changes] = {}
        # As the database has it, so that only the exchanges that differ are written.
        self._written: Conversation | None = None

    def read(self, chat: str) -> tuple[Conversation, Draft]:
        """A chat, with the changes that are still unwritten."""
        conversation, draft = self._archive.open(chat)
        if changes := self._unwritten.get(chat):
            return changes.conversation or replace(conversation, id=chat), changes.draft or draft
        return conversation, draft

    def open(self, chat: str) -> tuple[Conversation, Draft]:
        """Reads the chat that will be changed next."""
        conversation, draft = self.read(chat)
        self._written = None if chat in self._unwritten else conversation
        return conversation, draft

    def keep(self, conversation: Conversation, uses_draft: bool) -> bool:
        """Notes a change, and calls `write`. With `uses_draft`, the draft has just been sent."""
        changes = self._unwritten.setdefault(conversation.id, _Changes())
        changes.conversation = conversation
        if uses_draft:
            # An edit of an earlier message has not been sent.
            changes.draft = Draft(editing=(changes.draft or self._archive.draft(conversation.id)).editing)
        return self.write()

    def keep_draft(self, chat: str, draft: Draft) -> bool:
        self._unwritten.setdefault(chat, _Changes()).draft = draft
        return self.write()

    def write(self) -> bool:
        """Writes what has changed. True if a chat gained or lost an exchange, and so the list changes."""
        is_news = False
        for chat in list(self._unwritten):
            changes = self._unwritten.pop(chat)
            try:
                is_news |= self._write(chat, changes)
            except PacktrainError:
                self._unwritten[chat] = changes
                raise
        return is_news

    def _write(self, chat: str, changes: _Changes) -> bool:
        before, conversation = self._written, changes.conversation
        # Together, so that a message is always either a draft or in its chat.
        with self._database.transaction():
            if conversation:
                self._archive.save(conversation, before)
            if changes.draft:
                self._archive.save_draft(chat, changes.draft)
        if not conversation:
            return False
        self._written = conversation
        return not before or before.id != chat or len(before.exchanges) != len(conversation.exchanges)
