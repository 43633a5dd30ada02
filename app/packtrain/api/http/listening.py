"""The server's sockets. They are opened first, so that a taken port shows before a long load."""

import contextlib
import socket
from collections.abc import Iterator
from typing import NamedTuple

from packtrain.api.http.access import check_key, is_loopback
from packtrain.errors import PacktrainError
from packtrain.network.addresses import EVERYWHERE, LOOPBACK, announced_hosts, listening_hosts
from packtrain.network.ports import open_port


class Listening(NamedTuple):
    """The server's open sockets, with its address and its key."""

    sockets: list[socket.socket]
    key: str
    port: int
    # For callers to use.
    url: str
    is_loopback: bool


@contextlib.contextmanager
def listening(host: str, port: int, key: str) -> Iterator[Listening]:
    check_key(key)
    host = host.strip().strip("[]") or LOOPBACK
    if not key and not is_loopback(host):
        raise PacktrainError(
            f"Other computers could call the API on '{host}', so it needs a key", "add --key"
        )
    announced = announced_hosts() if host == EVERYWHERE else [host]
    with contextlib.ExitStack() as stack:
        sockets = open_port(listening_hosts(announced) if host == EVERYWHERE else [host], port)
        for each in sockets:
            stack.enter_context(each)
        port = sockets[0].getsockname()[1]
        shown = next(iter(announced), "localhost")
        url = f"http://[{shown}]:{port}/v1" if ":" in shown else f"http://{shown}:{port}/v1"
        yield Listening(sockets, key, port, url, is_loopback(host))
