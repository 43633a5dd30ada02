"""The engine's settings for a plan."""

from msgspec.structs import replace

from packtrain.planning.cost.offload import may_repack, prompt_gpu
from packtrain.planning.values.computers import Tuning
from packtrain.planning.values.plan import Layout, Placement


def fastest_tuning(layout: Layout, placement: Placement) -> Tuning:
    """The engine's settings. One serves the whole model, so the device that takes longest has the say."""
    slowest = max(layout.stages, key=lambda each: each.layers / each.device.profile.weight_bytes_per_s)
    main, runner_cpu = (prompt_gpu(layout) or slowest.device).profile.tuning, layout.runner_cpu.profile.tuning
    # Without it, the engine asks such devices for new sizes as a prompt grows, and waits for all in flight.
    asks_for_sizes = len({each.device.node for each in layout.stages}) > 1 and any(
        each.device.is_gpu and each.device.node != layout.runs_on for each in layout.stages
    )
    return Tuning(
        threads=placement.threads or runner_cpu.threads,
        prompt_threads=placement.threads or runner_cpu.prompt_threads,
        # The engine can quantise the cache only with flash attention.
        flash_attention=main.flash_attention or placement.kv_type != "f16" or asks_for_sizes,
        batch=placement.batch or main.batch,
        # Repacked weights are a copy in RAM, which cannot be left on the disk.
        repack=runner_cpu.repack and not placement.overflow and may_repack(layout.devices_on(layout.runs_on)),
    )


def lean_tuning(tuning: Tuning, placement: Placement) -> Tuning:
    """The tuning with small work buffers, for comparing layouts: no device's taste costs another memory."""
    return replace(tuning, flash_attention=True, batch=placement.batch or Tuning().batch)
