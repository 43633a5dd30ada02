"""When a gate takes pairing attempts."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from packtrain.errors import PacktrainError
from packtrain.network.pairing import new_code
from packtrain.protocol.gate import Pairing

OPEN_S = 300.0
MAX_ATTEMPTS = 5

_CLOSED = "Pairing is closed on that computer; choose 'Pair a computer' there, or run: packtrain share --pair"


class PairingWindow:
    """The code, and the attempts at it. Only the owner opens it. An attempt counts however it ends."""

    def __init__(self, on_change: Callable[[], None], open_s: float = OPEN_S) -> None:
        self.state = Pairing()
        self._on_change = on_change
        self._open_s = open_s
        self._attempts = 0
        self._busy = False
        self._timer: asyncio.TimerHandle | None = None

    def open(self) -> None:
        self._attempts = 0
        self._set_state(Pairing(new_code(), time.time() + self._open_s))
        self._timer = asyncio.get_running_loop().call_later(self._open_s, self._expire)

    def close(self, outcome: str = "", paired_with: str | None = None) -> None:
        self._set_state(Pairing(outcome=outcome, paired_with=paired_with))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[str]:
        """Gives the code. Leaving without an error means that the same code still stands."""
        # Timers stand still while a computer sleeps.
        if self.state.code and time.time() > self.state.closes_at:
            self._expire()
        during = self.state
        if not during.code or self._attempts >= MAX_ATTEMPTS:
            raise PacktrainError(_CLOSED)
        if self._busy:
            raise PacktrainError("Another computer is pairing with that one", "try again in a few seconds")
        self._attempts += 1
        self._busy = True
        try:
            yield during.code
            if self.state is not during:
                raise PacktrainError(_CLOSED)
        except BaseException:
            if self.state is during and self._attempts >= MAX_ATTEMPTS:
                self.close(f"Pairing closed after {MAX_ATTEMPTS} failed attempts.")
            raise
        finally:
            self._busy = False

    def _expire(self) -> None:
        self.close("The pairing code has expired.")

    def _set_state(self, state: Pairing) -> None:
        if self._timer:
            self._timer.cancel()
        self.state = state
        self._on_change()
