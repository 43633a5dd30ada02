"""Everything that the window shows, as one immutable value, and what each event makes of it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from packtrain.chat.attachments import Attachment
from packtrain.chat.conversation import Conversation, Draft, Editing
from packtrain.models.fit import Room
from packtrain.models.shortlist import Shortlist
from packtrain.node import events
from packtrain.node.doctor import Finding
from packtrain.node.events import ActiveModel, Computer, Event
from packtrain.planning.names import LOCAL
from packtrain.planning.plan import Plan
from packtrain.planning.values import CPU, Device
from packtrain.protocol.checkup import Outcome
from packtrain.protocol.framing import Progress
from packtrain.protocol.gate import Sharing
from packtrain.sharing.store import StoreContents
from packtrain.storage.settings import Settings
from packtrain.ui.chat_state import ChatList
from packtrain.ui.load_draft import LoadDraft
from packtrain.ui.models_page import ModelsPage
from packtrain.ui.wording import reworded

QuestionKind = Literal["pair", "unpair", "use", "address", "use server", "remove server", "new identity"]


class Question(Struct, frozen=True):
    """An open dialog about another computer."""

    kind: QuestionKind
    computer: Computer | None = None
    is_busy: bool = False
    problem: str = ""


class SettingsPage(Struct, frozen=True):
    """What the open Settings dialog shows besides the settings."""

    store: StoreContents | None = None
    shares_at_login: bool = False
    # What is being done to the store.
    work: str = ""
    problem: str = ""


class FullCheck(Struct, frozen=True):
    """What the open Diagnose dialog shows once the full check was asked for."""

    outcomes: tuple[Outcome, ...] = ()
    # None once it has ended.
    progress: Progress | None = None
    is_finished: bool = False
    # Why it could not begin, or its report could not be saved.
    problem: str = ""
    saved_as: str = ""


class State(Struct, frozen=True):
    # None until the node has opened.
    settings: Settings | None = None
    log: Path | None = None
    # A failure that belongs to no one part of the window.
    problem: str = ""

    local_devices: tuple[Device, ...] = ()
    gpu_advice: str = ""
    # Those that the advice tells of.
    device_problems: tuple[str, ...] = ()
    computers: tuple[Computer, ...] = ()
    # Why no other computer can be found, if this one's system is to blame.
    obstacle: str = ""
    # Every device id so far. Its place here gives a device its colour.
    seen_devices: tuple[str, ...] = (f"{LOCAL}/{CPU}",)
    question: Question | None = None
    settings_page: SettingsPage | None = None
    # None while their dialog is closed, and empty while the checks run.
    findings: tuple[Finding, ...] | None = None
    full_check: FullCheck | None = None
    # None while its dialog is closed.
    models_page: ModelsPage | None = None
    downloads: tuple[events.Download, ...] = ()
    # None until it has been worked out for the computers that are there now, or if that failed.
    shortlist: Shortlist | None = None
    is_shortlisting: bool = False

    sharing: Sharing | None = None
    sharing_change: Literal["starting", "stopping"] | None = None
    sharing_problem: str = ""
    # What the check found when sharing started, if it was not fine.
    sharing_warning: str = ""

    # Empty unless the HTTP API is being served.
    api_url: str = ""
    api_problem: str = ""

    # None while the loader is closed.
    load_draft: LoadDraft | None = None
    model: ActiveModel | None = None
    # Why the model was lost, and the devices that went with it.
    model_problem: str = ""
    lost: tuple[str, ...] = ()
    # A model that was lost, and that the node will load again by itself.
    returning: ActiveModel | None = None
    reloading: Literal["recovering", "restoring"] | None = None
    reload_progress: Progress | None = None
    waiting: events.Waiting | None = None
    # On offer, since the computers that it needs are back.
    original_plan: Plan | None = None

    conversation: Conversation = Conversation()
    is_replying: bool = False
    # Text of the last reply that `conversation` does not have yet.
    streamed: str = ""
    prompt_fraction: float = 0.0
    is_queued: bool = False
    draft: str = ""
    # The draft then holds only what has been typed for the chat that is on its way.
    is_opening_chat: bool = False
    # A message that has left the draft and not yet reached the conversation.
    outgoing: Draft | None = None
    attachments: tuple[Attachment, ...] = ()
    editing: Editing | None = None
    shows_chat_options: bool = False
    chats: ChatList = ChatList()
    shows_about: bool = False
    shows_sidebar: bool = True
    shows_computers: bool = True

    @property
    def is_ready(self) -> bool:
        return self.settings is not None

    @property
    def is_chat_busy(self) -> bool:
        return self.is_replying or bool(self.outgoing)

    @property
    def has_model(self) -> bool:
        return bool(self.model or self.returning)

    @property
    def is_first_run(self) -> bool:
        """No model has ever been loaded."""
        return not self.has_model and not (self.settings and self.settings.last_model)

    @property
    def can_send(self) -> bool:
        return self.is_ready and not self.is_chat_busy and not self.reloading

    @property
    def whole_draft(self) -> Draft:
        return Draft(self.draft, self.attachments, self.editing)

    @property
    def is_paused(self) -> bool:
        return bool(self.sharing and self.sharing.paused)

    @property
    def limits(self) -> tuple[int | None, int | None]:
        """On memory and threads. A gate that a command started may have others than the settings."""
        if self.sharing:
            return self.sharing.memory_limit, self.sharing.thread_limit
        return (self.settings.share_memory, self.settings.share_threads) if self.settings else (None, None)

    @property
    def room(self) -> Room:
        lent = (device for computer in self.computers for device in computer.devices)
        ours = {id: each.total for id, each in self.model.plan.memory.items()} if self.model else {}
        return Room.of((*self.local_devices, *lent), ours)

    def reworded(self, sentence: str) -> str:
        return reworded(sentence, self.seen_devices)

    def with_draft(self, draft: Draft) -> "State":
        return replace(self, draft=draft.text, attachments=draft.attachments, editing=draft.editing)

    def done_reloading(self) -> "State":
        return replace(self, reloading=None, reload_progress=None, waiting=None)

    def colour_of(self, device_id: str) -> int:
        return (*self.seen_devices, device_id).index(device_id)

    def having_seen(self, devices: Iterable[Device]) -> "State":
        ids = dict.fromkeys((*self.seen_devices, *(device.id for device in devices)))
        return replace(self, seen_devices=tuple(ids))


def after(state: State, event: Event) -> State:
    match event:
        case events.ComputersChanged(computers=computers):
            devices = (device for computer in computers for device in computer.devices)
            return replace(state.having_seen(devices), computers=computers)
        case events.Obstructed(reason):
            return replace(state, obstacle=reason)
        case events.LocalDevicesChanged(devices=own, gpu_advice=advice, problems=problems):
            state = state.having_seen(own)
            return replace(state, local_devices=own, gpu_advice=advice, device_problems=problems)
        case events.SharingChanged():
            return replace(state, sharing=event.sharing, sharing_problem=event.problem)
        case events.DownloadsChanged():
            return replace(state, downloads=event.downloads)
        case events.LoadProgress():
            if (draft := state.load_draft) and draft.activity in ("opening", "loading"):
                return replace(state, load_draft=replace(draft, progress=event.progress))
            return replace(state, reload_progress=event.progress, waiting=None) if state.reloading else state
        case events.ModelChanged():
            return _with_model(state, event)
        case events.Recovering():
            return replace(state.done_reloading(), reloading="recovering", lost=event.lost)
        case events.Waiting():
            return replace(state, waiting=event)
        case events.OriginalPlanAvailable():
            return replace(state, original_plan=event.plan)
        case events.ConversationChanged():
            if state.reloading == "recovering" and not event.replying:
                state = state.done_reloading()
            state = replace(state, streamed="", prompt_fraction=0.0, is_queued=False, outgoing=None)
            return replace(state, conversation=event.conversation, is_replying=event.replying)
        case events.ChatOpened(draft=kept):
            opened = kept.followed_by(state.whole_draft) if state.is_opening_chat else kept
            return replace(state.with_draft(opened), is_opening_chat=False)
        case events.ChatsListed():
            return replace(state, chats=replace(state.chats, entries=event.entries, has_more=event.has_more))
        case events.StorageProblem(is_over=True):
            return replace(state, problem="") if state.problem == event.problem else state
        case events.StorageProblem():
            return replace(state, problem=event.problem)
        case events.Queued():
            return replace(state, is_queued=True)
        case events.PromptProgress():
            return replace(state, prompt_fraction=event.fraction)
        case events.Text():
            return replace(state, streamed=state.streamed + event.text)
        case _:
            assert_never(event)


def _with_model(state: State, event: events.ModelChanged) -> State:
    # A reload begins by unloading whatever is left of the model.
    will_return = not event.model and (event.will_return or bool(state.reloading and not event.problem))
    return replace(
        state.done_reloading() if event.model else state,
        model=event.model,
        returning=(state.model or state.returning) if will_return else None,
        model_problem=event.problem,
        lost=event.lost,
        original_plan=None,
    )
