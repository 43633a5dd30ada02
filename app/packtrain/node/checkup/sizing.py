"""Chooses the largest generated model that a device can try in seconds."""

from packtrain.errors import PacktrainError
from packtrain.models.generated import GeneratedShape
from packtrain.planning.values.computers import Device
from packtrain.storage.home import DISK_RESERVE
from packtrain.units import MB, format_size

# Widest first, each with the most layers that it gets. The first two are Llama 3.1 8B's and Qwen3 1.7B's.
DENSE = (
    GeneratedShape(32, 4096, 14336, 32, 8, 128256),
    GeneratedShape(28, 2048, 6144, 16, 8, 151936),
    GeneratedShape(16, 1024, 3072, 8, 4, 32000),
    GeneratedShape(8, 256, 768, 2, 1, 2048),
)
# The first has the layers of Qwen3 30B-A3B.
WITH_EXPERTS = (
    GeneratedShape(12, 2048, 768, 32, 4, 151936, experts=128, experts_used=8),
    GeneratedShape(8, 1024, 512, 8, 4, 32000, experts=32, experts_used=8),
    GeneratedShape(4, 256, 256, 2, 1, 2048, experts=16, experts_used=8),
)
# A narrower model says more than one with fewer layers than these. The narrowest may have two, to be split.
USEFUL_LAYERS, LEAST_LAYERS = 4, 2
MOST_ON_A_CPU = 400 * MB
# The rest is for the context, work buffers, the driver and other programs.
SHARE_OF_DEVICE, SHARE_OF_RAM = 0.5, 0.35
# The model's file, and the lender's copy.
COPIES_ON_DISK = 2.1
# On the device, and on the CPU that it is compared with.
MOST_TOKEN_S, MOST_PROMPT_TOKEN_S, MOST_REFERENCE_TOKEN_S = 0.08, 0.01, 0.25


def choose_shape(
    shapes: tuple[GeneratedShape, ...], device: Device, cpu: Device, free_disk_bytes: int, most_bytes: int
) -> GeneratedShape:
    """The model to try a device with: at least the smallest. Raises if there is no room even for that."""
    limits = {
        f"memory on {device.name}": device.free_bytes * SHARE_OF_DEVICE,
        "RAM": cpu.free_bytes * SHARE_OF_RAM,
        "room on the disk": (free_disk_bytes - DISK_RESERVE) / COPIES_ON_DISK,
    }
    smallest = shapes[-1]._replace(layers=LEAST_LAYERS)
    for what, limit in limits.items():
        if smallest.size_bytes > limit:
            raise PacktrainError(f"There is too little {what} for a model", "free some, and try again")
    most = min(*limits.values(), most_bytes, most_bytes if device.is_gpu else MOST_ON_A_CPU)

    def suits(shape: GeneratedShape) -> bool:
        read_bytes = shape._replace(experts=shape.experts_used).size_bytes
        return (
            shape.size_bytes <= most
            and read_bytes <= MOST_TOKEN_S * device.profile.weight_bytes_per_s
            and shape.active_parameters <= MOST_PROMPT_TOKEN_S * device.profile.prompt_parameters_per_s
            and shape.active_parameters <= MOST_REFERENCE_TOKEN_S * cpu.profile.prompt_parameters_per_s
        )

    candidates = (
        shape._replace(layers=layers)
        for shape in shapes
        for layers in range(shape.layers, USEFUL_LAYERS - 1, -1)
    )
    return next(filter(suits, candidates), smallest)


def describe_shape(shape: GeneratedShape) -> str:
    experts = f", {shape.experts_used} of {shape.experts} experts" if shape.experts else ""
    return (
        f"{format_size(shape.size_bytes)} in Q4_K_M: {shape.layers} layers, {shape.width:,} wide"
        f"{experts}, {shape.vocabulary:,} words"
    )
