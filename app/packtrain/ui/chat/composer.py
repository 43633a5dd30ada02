from functools import partial
from pathlib import Path

from PySide6.QtGui import QKeySequence

from packtrain.protocol.sampling import Efforts
from packtrain.ui.actions.chatting import ChatActions
from packtrain.ui.chat.attachment_row import AttachmentRow
from packtrain.ui.chat.effort_button import EffortButton
from packtrain.ui.chat.message_box import MessageBox
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.fields import ask_for_path
from packtrain.ui.look.labels import Label, set_tooltip
from packtrain.ui.look.layouts import SPACE, Frame, column, row
from packtrain.ui.state import State
from packtrain.ui.wording import context_range


class Composer(Frame):
    """Where a message is written, with its attachments and its Send button."""

    def __init__(self, actions: ChatActions) -> None:
        super().__init__("composer")
        self._actions = actions
        self.attachments = AttachmentRow(actions.detach)
        self.box = MessageBox("Message", actions.set_draft, actions.send)
        self.attach = Button(
            "Attach a file", self._choose_file, icon="paperclip", kind="quiet", icon_only=True
        )
        self.options = Button(
            "Chat settings", actions.open_options, icon="sliders-horizontal", kind="quiet", icon_only=True
        )
        self.reasoning = EffortButton(partial(actions.set_sampling, "effort"))
        self.context = Label(kind="small")
        self.context.setContentsMargins(0, 0, 8, 0)
        self.send = Button("Send", actions.send, icon="arrow-up", kind="round", icon_only=True)
        self.stop = Button("Stop", actions.stop, icon="square", kind="round", icon_only=True)
        self.stop.setShortcut(QKeySequence("Esc"))
        self.attach.setShortcut(QKeySequence(QKeySequence.StandardKey.Open))
        tools = (self.attach, self.options, self.reasoning, SPACE, self.context, self.send, self.stop)
        self.setLayout(column(self.attachments, self.box, row(*tools, spacing=2), spacing=2, margins=(10, 8)))
        self.setFocusProxy(self.box)

    def show_state(self, state: State) -> None:
        self.attachments.show_attachments(state.attachments)
        self.box.show_text(state.draft)
        self.box.setPlaceholderText(
            "Send a message" if state.has_model else "Write a message, then load a model"
        )
        model = state.chosen_model
        self.reasoning.show_effort(
            model.efforts if model else Efforts(), self._actions.chosen_sampling.effort
        )
        used = state.conversation.context_used(state.longest_context)
        self.context.say(f"Context {max(used, 0.01):.0%}" if used else "")
        if model and state.longest_context:
            set_tooltip(self.context, context_range(model.plan.options.context_length, state.longest_context))
        for button in (self.attach, self.options):
            button.setEnabled(state.is_ready)
        self.send.setVisible(not state.is_chat_busy)
        self.send.setEnabled(state.can_send and bool(state.draft.strip() or state.attachments))
        self.stop.setVisible(state.is_chat_busy)

    def _choose_file(self) -> None:
        ask_for_path(self, "Attach a file", Path.home(), self._actions.attach, "Text and code (*)")
