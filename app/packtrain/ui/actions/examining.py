import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from packtrain.node.checkup.report import report_text, save_report
from packtrain.node.doctor import Finding
from packtrain.node.node import Node
from packtrain.protocol.checkup import StepResult
from packtrain.protocol.framing import Progress
from packtrain.ui.actions.base import Actions
from packtrain.ui.state import FullCheck


class ExamineActions(Actions):
    """What the Diagnose dialog does: the quick check, the full one and its report."""

    def start(self) -> None:
        def show(findings: Iterable[Finding]) -> None:
            self._keeper.update(findings=tuple(findings), full_check=None)

        show(())
        job = self._bridge.run(Node.examine, lambda problem: show([Finding("Check", False, problem)]), show)
        self._track("examine", job)

    def start_full_check(self) -> None:
        def take(news: Progress | StepResult) -> None:
            if job.is_cancelled or not (check := self._keeper.state.full_check):
                return
            if isinstance(news, Progress):
                self._change_check(progress=news)
            else:
                self._change_check(outcomes=(*check.outcomes, news))

        self._keeper.update(full_check=FullCheck(progress=Progress("Starting the full check", 0)))
        job = self._bridge.run(
            lambda node: node.check_fully(lambda news: self._bridge.post(partial(take, news))),
            lambda problem: self._change_check(progress=None, problem=problem),
            lambda is_finished: self._change_check(progress=None, is_finished=is_finished),
        )
        self._track("examine", job)

    def stop_full_check(self) -> None:
        """What it has found so far stays."""
        self._cancel_job("examine")
        self._change_check(progress=None)

    def report(self) -> str:
        check = self._keeper.state.full_check or FullCheck()
        return report_text(check.outcomes, check.is_finished)

    def save_report(self, path: Path) -> None:
        text = self.report()
        self._bridge.run(
            lambda _: asyncio.to_thread(save_report, path, text),
            lambda problem: self._change_check(problem=problem, saved_as=""),
            lambda _: self._change_check(problem="", saved_as=str(path)),
        )

    def close(self) -> None:
        self._cancel_jobs()
        self._keeper.update(findings=None, full_check=None)

    def _change_check(self, **changes: object) -> None:
        if check := self._keeper.state.full_check:
            self._keeper.update(full_check=replace(check, **changes))
