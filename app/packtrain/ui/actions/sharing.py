from msgspec.structs import replace

from packtrain.node.doctor import Finding, check_sharing
from packtrain.node.node import Node
from packtrain.ui.actions.base import Actions


class ShareActions(Actions):
    """Starting, limiting, pausing and stopping this computer's sharing."""

    def start(self, *, may_open_pairing: bool = True) -> None:
        state = self._keeper.state
        # The gate would find a GPU that has failed here, offer only that, and then have nothing to lend.
        shows_no_gpu = bool(state.local_devices) and not state.has_gpu

        async def start(node: Node) -> None:
            options = node.share_options()
            await node.sharing.start(replace(options, cpu=options.cpu or shows_no_gpu))
            if may_open_pairing and not any(computer.borrows for computer in node.pool.computers()):
                await node.sharing.open_pairing()

        self._keeper.update(sharing_change="starting", sharing_problem="", sharing_warning="")
        self._bridge.run(start, self._settle, lambda _: self._started())

    def stop(self) -> None:
        self._cancel_jobs()
        self._keeper.update(sharing_change="stopping", sharing_problem="")
        self._bridge.run(lambda node: node.sharing.stop(), self._settle, lambda _: self._settle(""))

    def toggle_pause(self) -> None:
        paused = not self._keeper.state.is_paused
        self._cancel_jobs()  # or the check would report the pause as a fault
        self._bridge.run(lambda node: node.sharing.set_paused(paused), self._settle)

    def set_memory_limit(self, memory: int | None) -> None:
        self._limit(memory, self._keeper.state.limits[1])

    def set_thread_limit(self, threads: int | None) -> None:
        self._limit(self._keeper.state.limits[0], threads)

    def open_pairing(self) -> None:
        self._bridge.run(lambda node: node.sharing.open_pairing(), self._settle)

    def close_pairing(self) -> None:
        self._bridge.run(lambda node: node.sharing.close_pairing(), self._settle)

    def withdraw_code(self) -> None:
        """Closes pairing if this window opened it. A command that did still shows the code."""
        self._bridge.run(lambda node: node.sharing.close_pairing(only_if_ours=True), self._settle)

    def set_share_cpu(self, wanted: bool) -> None:
        self._change_settings(share_cpu=wanted)

    def _limit(self, memory: int | None, threads: int | None) -> None:
        self._bridge.run(
            lambda node: node.limit_sharing(memory, threads),
            self._settle,
            lambda settings: self._keeper.update(settings=settings),
        )

    def _started(self) -> None:
        def checked(finding: Finding) -> None:
            # The gate itself tells of its problems, and of when they are over.
            self._keeper.update(sharing_warning="" if finding.is_fine or finding.problems else finding.text)

        self._settle("")
        if self._keeper.state.is_paused:
            return  # the check would report the pause as a fault
        check = self._bridge.run(lambda node: check_sharing(node.pool, node.sharing), self._settle, checked)
        self._track("check", check)

    def _settle(self, problem: str) -> None:
        self._keeper.update(sharing_change=None, sharing_problem=problem)
