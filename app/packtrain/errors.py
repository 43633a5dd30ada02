"""What went wrong, as a value and as an exception. Code asks for its `kind`, and never reads its words."""

import shlex
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

# The exit codes after Ctrl-C, and once nobody reads the output, as shells have them.
INTERRUPTED = 130
READER_GONE = 141

# Something went away. In a "stall", another computer fell silent, as it does whenever Wi-Fi stalls.
# A lender may also take its memory back, since it was "paused" or since the model was "idle".
FaultKind = Literal["fault", "stall", "paused", "idle"]
ProblemKind = Literal["refusal", "underestimate", FaultKind]


class Command(Struct, frozen=True):
    """A remedy that is one of Packtrain's commands. The window has its own words for each."""

    name: Literal["introduce", "models", "new-identity", "resume"]
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        lead = {"introduce": "allow it with", "models": "see"}.get(self.name, "run")
        return f"{lead}: {shlex.join(['packtrain', self.name, *self.arguments])}"


class Problem(Struct, frozen=True):
    """What went wrong. It reads "cause; remedy. Detail". Without a remedy, the cause is a whole sentence."""

    cause: str
    remedy: str | Command = ""
    kind: ProblemKind = "refusal"
    detail: str = ""

    def __str__(self) -> str:
        # A full stop would be copied along with a command.
        remedy = self.remedy and f"; {self.remedy}{'.' * isinstance(self.remedy, str)}"
        return f"{self.cause}{remedy} {self.detail}".rstrip()

    def without_command(self) -> "Problem":
        """The same, less a remedy that is a command, for a reader who is not at a terminal."""
        is_command = isinstance(self.remedy, Command)
        return replace(self, cause=f"{self.cause}.", remedy="") if is_command else self

    def after(self, words: str) -> "Problem":
        """As a refusal that begins with `words`."""
        return replace(self, cause=f"{words} {self.cause}", kind="refusal")


class PacktrainError(Exception):
    """A `problem`, raised. `lost` holds the ids of the devices that went away, if that was the cause."""

    kind: ProblemKind = "refusal"

    def __init__(
        self, cause: str | Problem, remedy: str | Command = "", lost: tuple[str, ...] = (), detail: str = ""
    ) -> None:
        problem = cause if isinstance(cause, Problem) else Problem(cause, remedy, detail=detail)
        self.problem = replace(problem, kind=self.kind)
        self.cause, self.remedy, self.lost = problem.cause, problem.remedy, lost
        super().__init__(str(problem))


class FaultError(PacktrainError):
    """A process, a link or a computer went away. Unlike a refusal, it is worth planning again."""

    def __init__(
        self, cause: str | Problem, remedy: str = "", lost: tuple[str, ...] = (), kind: FaultKind = "fault"
    ) -> None:
        self.kind = kind
        super().__init__(cause, remedy, lost)


class UnderestimateError(PacktrainError):
    """The engine's dry run needs more memory than the plan said, and more than there is.

    `excess` is how much more than the plan, by device id. A plan that allows for it may fit.
    """

    kind = "underestimate"

    def __init__(self, problem: Problem, excess: dict[str, int]) -> None:
        super().__init__(problem)
        self.excess = excess


class ProtocolError(ConnectionError):
    """The other side sent something that the protocol does not allow."""
