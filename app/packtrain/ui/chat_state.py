"""The parts of the state that belong to the chat pane and the sidebar."""

from msgspec import Struct

from packtrain.chat.archive import ChatEntry


class ChatList(Struct, frozen=True):
    """The chats that the sidebar lists, and those whose deletion can be undone."""

    entries: tuple[ChatEntry, ...] = ()
    has_more: bool = False
    search: str = ""
    # Those that Undo would bring back, the latest last.
    deleted: tuple[ChatEntry, ...] = ()
