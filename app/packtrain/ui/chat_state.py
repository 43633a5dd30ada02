"""The parts of the state that belong to the chat pane and the sidebar."""

from msgspec import Struct, field

from packtrain.chat.archive import ChatEntry
from packtrain.chat.marks import Mark


class ChatList(Struct, frozen=True):
    """The chats that the sidebar lists, and those whose deletion can be undone."""

    entries: tuple[ChatEntry, ...] = ()
    has_more: bool = False
    search: str = ""
    # Those that Undo would bring back, the latest last.
    deleted: tuple[ChatEntry, ...] = ()
    # By the chat's id.
    marks: dict[str, Mark] = field(default_factory=dict)

    @property
    def is_any_writing(self) -> bool:
        return "writing" in self.marks.values()
