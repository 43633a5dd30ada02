import asyncio

from msgspec.structs import replace

from packtrain.errors import Problem
from packtrain.node.loading.forecast import Forecast, foresee, with_quick_figures
from packtrain.ui.actions.base import Actions
from packtrain.ui.load_draft import LoadDraft, without_ui_placeholders


class DraftActions(Actions):
    """Keeps the loader's forecast up with its choices."""

    _is_foreseeing = False

    @property
    def _draft(self) -> LoadDraft:
        return self._keeper.state.load_draft or LoadDraft()

    def _change(self, **changes: object) -> None:
        if self._keeper.state.load_draft:
            self._keeper.update(load_draft=replace(self._draft, **changes))

    def _plan_with(self, **changes: object) -> None:
        draft = replace(self._draft, **changes)
        if draft.snapshot:
            forecast = with_quick_figures(
                draft.forecast, draft.snapshot, without_ui_placeholders(draft.placement)
            )
            self._change(**changes, forecast=forecast, is_planning=True)
            self._foresee()

    def _foresee(self) -> None:
        """One at a time and only for the latest choice, so that a drag leaves no queue behind."""
        asked, snapshot = self._draft, self._draft.snapshot
        if self._is_foreseeing or not snapshot:
            return

        def take(forecast: Forecast) -> None:
            self._is_foreseeing = False
            if self._draft.snapshot is snapshot and self._draft.choice == asked.choice:
                self._change(forecast=forecast, is_planning=False)
            else:
                self._foresee()

        self._is_foreseeing = True
        self._bridge.run(
            lambda _: asyncio.to_thread(foresee, snapshot, without_ui_placeholders(asked.placement)),
            lambda problem: take(Forecast(problem=Problem(problem))),
            take,
        )
