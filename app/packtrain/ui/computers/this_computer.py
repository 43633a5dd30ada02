from collections.abc import Callable

from packtrain.protocol.gate import Pairing, Sharing
from packtrain.ui.actions.sharing import ShareActions
from packtrain.ui.computers.device_meter import DeviceMeters
from packtrain.ui.computers.limits import Limits
from packtrain.ui.computers.loans import Loans
from packtrain.ui.computers.pairing_code import PairingCode
from packtrain.ui.look.buttons import Button, TickBox
from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Label, Line, Paragraph, set_tooltip
from packtrain.ui.look.layouts import Frame, column, row
from packtrain.ui.look.notice import Notice
from packtrain.ui.state import State
from packtrain.ui.wording import worded

NO_GPU = "No GPU was found, so the CPU and RAM are shared instead."
GPU_UNUSED = "Meanwhile, sharing lends the CPU and RAM."


class ThisComputer(Frame):
    """This computer's card: its devices, and the controls for sharing them."""

    def __init__(self, actions: ShareActions, ask_for_new_identity: Callable[[], object]) -> None:
        super().__init__("card")
        self._name = Line(kind="small")
        self._status = Label("● Sharing", "good")
        self._paused = Label("● Paused", "small")
        self._meters = DeviceMeters()
        self.gpu_problem = Notice()
        self._note = Paragraph(kind="small")
        self.share_cpu = TickBox("Also share the CPU and RAM", actions.set_share_cpu)
        self.share = Button("", actions.start, kind="primary")
        self.stop = Button("", actions.stop)
        self.pause = Button("", actions.toggle_pause)
        self.pair = Button("Pair a computer", actions.open_pairing, icon="link")
        self.pairing = PairingCode(actions)
        self.outcome = Notice(is_problem=False)
        self.problem = Notice()
        self.new_identity = Button("New identity for this one", ask_for_new_identity)
        self.loans = Loans()
        self.limits = Limits(actions)
        self.address = Paragraph(kind="small", is_selectable=True)
        title = column(Label("This computer", "strong"), self._name, spacing=1)
        self.setLayout(
            column(
                row(
                    Picture("icons/laptop", "text", 20), title, self._status, self._paused, spacing=10, grow=1
                ),
                *(self.pairing, self._meters, self.gpu_problem, self._note, self.share_cpu),
                *(self.loans, self.address),
                *(
                    self.outcome,
                    self.problem,
                    column(self.new_identity, self.pair, self.share, row(self.pause, self.stop), self.limits),
                ),
                spacing=12,
                margins=(14, 14),
            )
        )

    def show_state(self, state: State) -> None:
        self._name.say(state.sharing.name if state.sharing else state.settings.name if state.settings else "")
        self._show_devices(state)
        self._show_switch(state)
        self._show_sharing(state.sharing)
        self.limits.show_state(state)
        self.problem.say(_problems(state))

    def _show_devices(self, state: State) -> None:
        # The gate's figures are newer, and count what is lent.
        shared = {device.name: device for device in state.sharing.devices} if state.sharing else {}
        self._meters.show_devices([shared.get(each.name, each) for each in state.local_devices], state)
        self.gpu_problem.say(_gpu_problem(state))
        if state.has_gpu:
            self._note.say(state.gpu_advice)
        elif state.gpu_advice:
            self._note.say("" if state.sharing else GPU_UNUSED)
        elif state.local_devices:
            self._note.say(NO_GPU)
        else:
            self._note.say("" if state.problem else "Looking at its devices…")
        self.share_cpu.setVisible(state.has_gpu)
        wanted = bool(state.settings and state.settings.share_cpu)
        self.share_cpu.setChecked(any(not each.is_gpu for each in shared.values()) if shared else wanted)
        self.share_cpu.setEnabled(not state.sharing and not state.sharing_change)
        set_tooltip(self.share_cpu, "Stop sharing to change this." if state.sharing else "")

    def _show_switch(self, state: State) -> None:
        change = state.sharing_change
        is_on = change == "stopping" or (state.sharing is not None and change != "starting")
        self.share.relabel("Starting…" if change else state.share_label, "power")
        self.stop.relabel("Stopping…" if change else "Stop sharing", "power")
        for button, is_shown in ((self.share, not is_on), (self.stop, is_on)):
            button.setVisible(is_shown)
            button.setEnabled(state.is_ready and not change)
        self.pause.relabel(*(("Resume", "play") if state.is_paused else ("Pause", "pause")))
        self.pause.setVisible(is_on and not change)
        self._status.setVisible(is_on and not state.is_paused)
        self._paused.setVisible(state.is_paused)
        self.pair.setVisible(bool(state.sharing and not change and not state.sharing.pairing.code))

    def _show_sharing(self, sharing: Sharing | None) -> None:
        pairing = sharing.pairing if sharing else Pairing()
        self.pairing.show_pairing(pairing)
        self.outcome.say(pairing.outcome)
        self.address.say(_address(sharing) if sharing else "")
        self.new_identity.setVisible(bool(sharing and sharing.copy_at))
        self.loans.setVisible(sharing is not None)
        if sharing:
            self.loans.show_sharing(sharing)


def _gpu_problem(state: State) -> str:
    """Why no GPU is used, where there seems to be one."""
    return "" if state.has_gpu else state.gpu_advice


def _address(sharing: Sharing) -> str:
    return "Address: " + ", ".join(f"{host}:{sharing.port}" for host in sharing.hosts)


def _problems(state: State) -> str:
    if not state.sharing:
        return state.sharing_problem
    others = (worded(each) for each in state.sharing.problems if each.cause not in state.device_problems)
    return "\n".join(
        map(state.reworded, filter(None, (state.sharing_problem, state.sharing_warning, *others)))
    )
