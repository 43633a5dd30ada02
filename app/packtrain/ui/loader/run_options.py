from PySide6.QtWidgets import QWidget

from packtrain.planning.refusal import CONTEXTS
from packtrain.planning.search.request import MAX_BATCH, MIN_BATCH
from packtrain.planning.values.names import is_server
from packtrain.planning.values.plan import Goal, KvType, Plan
from packtrain.ui.actions.placing import PlaceActions
from packtrain.ui.load_draft import LoadDraft
from packtrain.ui.look.fields import Choice, CountChoice, captioned
from packtrain.ui.look.layouts import row
from packtrain.ui.wording import computer_name

_POWERS = [2**power for power in range(25)]
_KV_TYPES: dict[KvType, str] = {"f16": "16-bit", "q8_0": "8-bit, half the size", "q4_0": "4-bit, a quarter"}
_GOALS: dict[Goal, str] = {"reply": "Replies", "prompt": "Long prompts"}


class RunOptions(QWidget):
    """The settings that change memory and speed, besides the split."""

    def __init__(self, actions: PlaceActions) -> None:
        super().__init__()
        self.context = CountChoice(
            "Context length", "token", lambda size: actions.choose(context_length=size)
        )
        self.kv_type = Choice[KvType]("KV cache", lambda kind: actions.choose(kv_type=kind))
        self.batch = CountChoice("Batch size", "token", lambda size: actions.choose(batch=size))
        self.run_on = Choice[str | None]("Runs on", lambda node: actions.choose(run_on=node))
        self.goal = Choice[Goal]("Fastest for", lambda goal: actions.choose(goal=goal))
        layout = row(spacing=10)
        widths: dict[QWidget, int] = {
            self.context: 11,
            self.kv_type: 11,
            self.batch: 9,
            self.run_on: 13,
            self.goal: 9,
        }
        for control, width in widths.items():
            layout.addLayout(captioned(control), width)
        self.setLayout(layout)

    def show_draft(self, draft: LoadDraft) -> None:
        assert draft.snapshot
        placement, plan = draft.placement, draft.forecast.plan
        longest = draft.snapshot.model.header.profile.trained_context
        self.context.show_counts(
            [*(each for each in CONTEXTS if each < longest), longest],
            placement.context_length,
            automatic(placement.context_length, _first_context(plan, longest) if plan else ""),
        )
        self.kv_type.show_options(_KV_TYPES, placement.kv_type)
        self.batch.show_counts(
            [each for each in _POWERS if MIN_BATCH <= each <= MAX_BATCH],
            placement.batch,
            automatic(placement.batch, f"{plan.options.tuning.batch:,}" if plan else ""),
        )
        places: dict[str | None, str] = {
            None: automatic(placement.run_on, computer_name(plan.layout.runs_on) if plan else "")
        }
        places.update(
            (site.name, computer_name(site.name)) for site in draft.snapshot.sites if not is_server(site.name)
        )
        self.run_on.show_options(places, placement.run_on)
        self.goal.show_options(_GOALS, placement.goal)
        self.goal.setEnabled(not placement.split)


def _first_context(plan: Plan, longest: int) -> str:
    length = plan.options.context_length
    return f"{'from ' * (length < longest)}{length:,}"


def automatic(chosen: object, planned: str) -> str:
    return f"Auto: {planned}" if planned and not chosen else "Automatic"
