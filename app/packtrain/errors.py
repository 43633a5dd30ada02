# The exit codes after Ctrl-C, and once nobody reads the output, as shells have them.
INTERRUPTED = 130
READER_GONE = 141


class PacktrainError(Exception):
    """A failure for the user to read: it names the cause and the remedy.

    `lost` holds the ids of the devices that went away, if that was the cause.
    """

    def __init__(self, message: str, lost: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.lost = lost


class FaultError(PacktrainError):
    """A process, a link or a computer went away. Unlike a refusal, it is worth planning again."""


class StallError(FaultError):
    """Another computer fell silent or out of reach, as it does whenever Wi-Fi stalls."""


class IdleError(FaultError):
    """A lender took back the memory of a model that nobody was using. Nothing has gone wrong."""


class UnderestimateError(PacktrainError):
    """The engine's dry run needs more memory than the plan said, and more than there is.

    `excess` is how much more than the plan, by device id. A plan that allows for it may fit.
    """

    def __init__(self, message: str, excess: dict[str, int]) -> None:
        super().__init__(message)
        self.excess = excess


class ProtocolError(ConnectionError):
    """The other side sent something that the protocol does not allow."""
