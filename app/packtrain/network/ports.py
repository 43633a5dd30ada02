"""Opens the TCP ports that the gate, the APIs and `forward` listen on."""

import contextlib
import errno
import socket
from collections.abc import Iterable

from packtrain.errors import PacktrainError


class PortError(PacktrainError):
    """A port cannot be listened on."""

    def __init__(self, host: str, port: int, error: Exception) -> None:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            super().__init__(f"Port {port} is in use by another program", "choose another port")
        else:
            remedy = "choose one of this computer's addresses, and a port over 1023"
            super().__init__(f"Cannot listen on '{host}', port {port} ({error})", remedy)


def open_port(hosts: Iterable[str], port: int) -> list[socket.socket]:
    """A listener for each host, or none. With port 0, all share the one that the first was given."""
    listeners = []
    with contextlib.ExitStack() as on_failure:
        for host in hosts:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                listeners.append(on_failure.enter_context(socket.create_server((host, port), family=family)))
            except (OSError, TypeError) as error:  # the second is for a host that cannot be encoded
                raise PortError(host, port, error) from error
            port = listeners[0].getsockname()[1]
        on_failure.pop_all()
    return listeners
