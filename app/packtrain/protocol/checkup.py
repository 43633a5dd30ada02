"""Messages to and from the child that tries every device with a model."""

from msgspec import field

from packtrain.protocol.framing import Message
from packtrain.units import GB


class Checkup(Message, frozen=True):
    """Starts the full check. Progress and StepResults follow, and then Acknowledged."""

    # All that it writes goes there.
    folder: str
    most_model_bytes: int = 5 * GB
    # For one step: a model's load in one way, with its replies.
    deadline_s: float = 240.0


class StepResult(Message, frozen=True):
    """What one step showed."""

    subject: str
    is_fine: bool
    lines: tuple[str, ...] = ()
    # What went wrong, in the words of whatever failed. It alone can hold something private.
    error: str = ""
    # For programs, and for the report.
    figures: dict[str, float] = field(default_factory=dict)
    # For the report only.
    details: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (*self.lines, self.error)))
