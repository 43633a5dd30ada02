"""Counts the faults that have come with no progress between them."""

from packtrain.errors import PacktrainError
from packtrain.protocol.framing import Progress

# One is not enough: a runner that crashes on its first step still gives the token that the prompt led to.
FRUITFUL_TOKENS = 8
# Of a whole step. Less than this may only be where the last report happened to fall.
LEAST_GAIN = 0.02


class FaultCount:
    """Faults in a row. Tokens end a row, and so does a transfer or a prompt that gets further than it had.

    After a stall, any work at all counts, since a link that carries something is worth trying again.
    """

    def __init__(self) -> None:
        self._faults = self._tokens = 0
        self._has_worked = False
        self._request_id = ""
        # The furthest that each step of a load has got, and the prompt.
        self._furthest: dict[str, float] = {}
        self._furthest_in_prompt = 0.0

    def begin_reply(self, request_id: str) -> None:
        """Counts afresh, unless it is the same reply going on."""
        if request_id != self._request_id:
            self._request_id, self._faults, self._furthest_in_prompt = request_id, 0, 0.0

    def note_token(self) -> None:
        self._tokens, self._has_worked = self._tokens + 1, True
        if self._tokens >= FRUITFUL_TOKENS:
            self._faults = 0

    def note_prompt(self, fraction: float) -> None:
        self._furthest_in_prompt = self._further(fraction, self._furthest_in_prompt)

    def note_step(self, progress: Progress) -> None:
        """Notes how far a load has got."""
        self._furthest[progress.step] = self._further(progress.fraction, self._furthest.get(progress.step, 0))

    def note_loaded(self) -> None:
        """Notes that a load is complete, so going through its steps again gets no further."""
        self._furthest = dict.fromkeys(self._furthest, 1.0)

    def add(self, fault: PacktrainError) -> int:
        """Counts a fault, and returns how many there have now been in a row."""
        earlier = 0 if fault.kind == "stall" and self._has_worked else self._faults
        self._faults, self._tokens, self._has_worked = earlier + 1, 0, False
        return self._faults

    def _further(self, fraction: float, furthest: float) -> float:
        self._has_worked |= fraction > 0
        if fraction <= furthest + LEAST_GAIN:
            return furthest
        self._faults = 0
        return fraction
