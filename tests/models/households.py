"""Five households, simulated. Their GPUs' speeds are worked out from published llama-bench results."""

from msgspec.structs import replace

from packtrain.planning.cost.budget import with_reserve
from packtrain.planning.values.computers import Device, DeviceProfile, Site
from packtrain.planning.values.names import LOCAL
from packtrain.units import GB
from tests.planning.pools import WIFI, WIRED
from tests.planning.published import cpu_profile, gpu_profile

# Metal gives two thirds of the RAM.
MACBOOK = (
    Device("MTL0", "M4", 16 * GB * 2 // 3, 16 * GB * 2 // 3, True, profile=gpu_profile("M4")),
    Device("CPU", "M4", 16 * GB, 8 * GB, True),
)


def desktop(gigabytes):
    """Windows and a CUDA context take a gigabyte of the card. The 8 GB one is as fast as the 12 GB one."""
    name = "RTX 3090" if gigabytes == 24 else "RTX 3060"
    card = Device("CUDA0", name, gigabytes * GB, (gigabytes - 1) * GB, False, profile=gpu_profile(name))
    return with_reserve(card), Device("CPU", "", 32 * GB, 24 * GB, True, profile=cpu_profile(name))


def household(here, desk=(), link=WIFI, *, shares_cpu=False):
    """Each computer is its devices, the CPU last. A CPU that is not shared has not been measured."""
    if not desk:
        return (Site(LOCAL, here, here[-1]),)
    gpu, cpu = (replace(each, node="desk") for each in desk)
    cpu = cpu if shares_cpu else replace(cpu, profile=DeviceProfile())
    lender = Site("desk", (gpu, cpu) if shares_cpu else (gpu,), cpu, supply=link)
    return Site(LOCAL, here, here[-1], {"desk": link}), lender


HOUSEHOLDS = {
    "MacBook": household(MACBOOK),
    "MacBook and 8 GB": household(MACBOOK, desktop(8)),
    "MacBook and 12 GB": household(MACBOOK, desktop(12)),
    "MacBook and 24 GB": household(MACBOOK, desktop(24)),
    "12 GB and 8 GB": household(desktop(12), desktop(8), WIRED),
}
