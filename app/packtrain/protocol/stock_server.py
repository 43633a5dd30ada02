"""Messages to a worker that is a stock rpc-server, for `start_rpc_server`."""

from packtrain.protocol.framing import Message


class StartServer(Message, frozen=True):
    """Tells a worker where to serve, and with which devices. Answered with WorkerReady."""

    # An IPv4 address.
    host: str
    port: int
    backend: str
    threads: int
    # The addresses to announce it with, if any.
    announced: tuple[str, ...]
