from packtrain.node.node import Node
from packtrain.storage.settings import Settings
from packtrain.ui.bridge import Bridge, Job
from packtrain.ui.state_keeper import StateKeeper


class Actions:
    """A group of things that the user can do. Each changes the state, or gives the node a command."""

    def __init__(self, keeper: StateKeeper, bridge: Bridge) -> None:
        self._keeper = keeper
        self._bridge = bridge
        self._jobs: dict[str, Job] = {}

    def _change_settings(self, **changes: object) -> None:
        async def change(node: Node) -> Settings:
            return node.change_settings(**changes)

        self._bridge.run(change, self._keeper.report, lambda settings: self._keeper.update(settings=settings))

    def _track(self, purpose: str, job: Job) -> None:
        """It takes the place of an earlier job with the same purpose."""
        self._cancel_job(purpose)
        self._jobs[purpose] = job

    def _cancel_job(self, purpose: str) -> None:
        if job := self._jobs.pop(purpose, None):
            job.cancel()

    def _cancel_jobs(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1].cancel()
