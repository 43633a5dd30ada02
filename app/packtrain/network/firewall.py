"""Windows' firewall keeps callers out on a network that is marked Public, as each new one is."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence

from packtrain.network import privacy

DEADLINE_S = 20.0

# Unlike netsh, this answers the same in every language.
_PUBLIC_ADDRESSES = """
if ((Get-NetFirewallProfile -Name Public -PolicyStore ActiveStore).Enabled -eq 'True') {
    Get-NetConnectionProfile | Where-Object NetworkCategory -eq Public | ForEach-Object {
        (Get-NetIPAddress -InterfaceIndex $_.InterfaceIndex -AddressFamily IPv4).IPAddress
    }
}"""


async def find_obstacle(hosts: Sequence[str]) -> str:
    """A sentence if this computer's own system keeps it from finding others, or from being found."""
    if privacy.is_denied(list(hosts)):
        return str(privacy.DENIED)
    public = await public_hosts(hosts)
    return on_public_network(public[0]) if public else ""


def on_public_network(host: str) -> str:
    return (
        f"Windows has marked the network at {host} as Public, so its firewall keeps other computers out; "
        "if it is your own network, make it Private under Settings, Network & internet, Properties."
    )


async def public_hosts(hosts: Iterable[str]) -> list[str]:
    """Those of this computer's addresses that are on such a network. None, if Windows will not say."""
    public: list[str] = []
    if sys.platform == "win32":
        powershell = os.path.expandvars(r"%SystemRoot%\System32\WindowsPowerShell\v1.0\powershell.exe")
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            answer = await asyncio.to_thread(
                subprocess.run,
                [
                    powershell,
                    "-NoProfile",
                    "-NonInteractive",
                    "-Command",
                    " ".join(_PUBLIC_ADDRESSES.split()),
                ],
                input=b"",
                capture_output=True,
                timeout=DEADLINE_S,
                creationflags=subprocess.CREATE_NO_WINDOW,
            )
            public = answer.stdout.decode(errors="replace").split()
    return [host for host in hosts if host in public]
