"""macOS keeps a program off the local network until its user allows it, and offers no way to ask."""

import errno
import socket
import sys

from packtrain.errors import Problem

ASKS_PERMISSION = sys.platform == "darwin"
DENIED = Problem(
    "macOS is keeping Packtrain off the local network",
    "allow it, or the terminal that it runs in, under System Settings, Privacy & Security, Local Network",
)

_MDNS = ("224.0.0.251", 5353)
_QUERY_FOR_NOTHING = bytes(12)


def is_denied(hosts: list[str]) -> bool:
    """Whether macOS denies us. It then says "no route to host" even of a multicast group."""
    return ASKS_PERMISSION and bool(hosts) and all(map(_has_no_route, hosts))


def _has_no_route(host: str) -> bool:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.setblocking(False)
            probe.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(host))
            probe.sendto(_QUERY_FOR_NOTHING, _MDNS)
    except OSError as error:
        return error.errno == errno.EHOSTUNREACH
    return False
