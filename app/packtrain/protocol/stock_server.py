"""Messages to a worker that serves the plain protocol, for `start_rpc_server`."""

from packtrain.protocol.framing import Message


class StartServer(Message, frozen=True):
    """Answered with WorkerReady."""

    # An IPv4 address.
    host: str
    port: int
    backend: str
    threads: int
    # The addresses to announce it with, if any.
    announced: tuple[str, ...]
