"""A runner's link to a plain rpc-server."""

import time
from collections.abc import Callable

from packtrain.errors import FaultError, PacktrainError
from packtrain.network.plain import PlainLink
from packtrain.network.plain_end import PlainEnd
from packtrain.processes.tasks import start_thread
from packtrain.protocol import rpc
from packtrain.protocol.content import Transfer
from packtrain.protocol.gate import HEARTBEAT_S, Address
from packtrain.protocol.rpc import Command

# It may still be freeing what the last runner had there.
GREETING_DEADLINE_S = 10.0


class PlainTunnel(PlainEnd):
    """It lasts as long as the process, which `fail` must end.

    A runner gives no `deadline_s`: its watchdog knows how long each computation may take.
    """

    def __init__(
        self,
        address: Address,
        device_ids: tuple[str, ...],
        fail: Callable[[PacktrainError], object],
        deadline_s: float | None = None,
    ) -> None:
        self.weights_bytes = 0
        self._weights_s = 0.0
        try:
            link = PlainLink(address, GREETING_DEADLINE_S)
            if missing := set(device_ids) - {each.id for each in link.devices}:
                raise FaultError(f"{min(missing)} has gone", "check how the server there was started")
        except PacktrainError as error:
            error.lost = device_ids
            fail(error)
            raise
        super().__init__(link, device_ids, fail, deadline_s)
        self._handlers[Command.SET_TENSOR] = self._set_tensor
        start_thread(self._notice_its_end)

    def transfer(self) -> Transfer:
        return Transfer(self._name, self.weights_bytes, self._weights_s)

    def _set_tensor(self, size: int) -> None:
        started = time.perf_counter()
        self._onward.write(rpc.REQUEST.pack(Command.SET_TENSOR, size))
        self._relay.pass_body(size)
        # Only weights are written during a load, and only then does anyone look at these.
        self.weights_bytes += size - rpc.WRITE_START.size
        self._weights_s += time.perf_counter() - started

    def _send(self, data: bytes) -> None:
        # A frozen server stops reading, so a send can wait on it too.
        self.is_waiting = True
        super()._send(data)
        self.is_waiting = False

    def _notice_its_end(self) -> None:
        while not self.loss:
            time.sleep(HEARTBEAT_S)
            self.look_for_loss()
