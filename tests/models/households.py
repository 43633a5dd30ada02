"""Five households. Their devices are simulated."""

from msgspec.structs import replace

from packtrain.planning.names import LOCAL
from packtrain.planning.values import Device, DeviceProfile, Site
from packtrain.units import GB
from tests.planning.pools import WIFI, WIRED


def P(bw, pp, layer):
    return DeviceProfile(layer, bw * 1e9, bw * 3e9, pp * 6.6e9, pp * 6.6e9 / 2)


M3, M3_CPU = P(88, 190, 6e-5), P(55, 35, 2e-5)
RTX_4060, RTX_3060, RTX_3090 = P(250, 2500, 4e-5), P(320, 2100, 4e-5), P(780, 5200, 4e-5)
DESKTOP_CPU = P(40, 45, 2e-5)

MACBOOK = (
    Device("MTL0", "Apple M3", 16 * GB * 2 // 3, 16 * GB * 2 // 3, True, profile=M3),
    Device("CPU", "Apple M3", 16 * GB, 8 * GB, True, profile=M3_CPU),
)


def desktop(gigabytes, profile):
    """Windows and a CUDA context take about a gigabyte of the card, and Packtrain keeps another back."""
    return (
        Device("CUDA0", "", gigabytes * GB, (gigabytes - 2) * GB, False, profile=profile),
        Device("CPU", "", 32 * GB, 24 * GB, True, profile=DESKTOP_CPU),
    )


def household(here, desk=None, link=WIFI, *, shares_cpu=False):
    if not desk:
        return (Site(LOCAL, here, here[-1]),)
    gpu, cpu = (replace(each, node="desk") for each in desk)
    lent = (gpu, cpu) if shares_cpu else (gpu,)
    return Site(LOCAL, here, here[-1], {"desk": link}), Site("desk", lent, cpu, supply=link)


HOUSEHOLDS = {
    "MacBook": household(MACBOOK),
    "MacBook and 8 GB": household(MACBOOK, desktop(8, RTX_4060)),
    "MacBook and 12 GB": household(MACBOOK, desktop(12, RTX_3060)),
    "MacBook and 24 GB": household(MACBOOK, desktop(24, RTX_3090)),
    "12 GB and 8 GB": household(desktop(12, RTX_3060), desktop(8, RTX_4060), WIRED),
}
