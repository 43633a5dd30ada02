"""Judges what a loaded model did against what it should have done."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from packtrain.node.replies.benchmark import Timings
from packtrain.planning.advice import format_rate
from packtrain.planning.values.plan import Cost
from packtrain.units import MB, format_size

# Of the logits' own spread. Devices round activations differently, which costs a sound one a part of this.
TOLERANCE = 0.15
# Stands for answers that are not numbers at all.
MOST_DIFFERENCE = 10.0
# Python, the engine and a GPU's libraries, in each process that holds a part of the model.
PROGRAM_BYTES = 400 * MB
# A driver rounds its buffers up, and other programs' use moves meanwhile.
DRIVER_SLACK_BYTES = 64 * MB
# A speed that is further out than this is pointed out. It is no fault, as a busy computer is enough for it.
NOTABLE_FACTOR = 1.5


class Comparison(NamedTuple):
    """One verdict of the full check, in words and in figures."""

    is_fine: bool
    line: str
    figures: dict[str, float]


def compare_logits(found: Sequence[bytes], expected: Sequence[bytes]) -> Comparison:
    """Judges a device's scores by the CPU's.

    The first of each are from a prompt, and the others from single tokens, which take other kernels.
    """
    prompt, *singles = map(_difference, found, expected)
    token = max(singles)
    is_fine = max(prompt, token) < TOLERANCE
    verdict = "Answers match the CPU's" if is_fine else "Answers are WRONG, unlike the CPU's"
    remedy = (
        "" if is_fine else f" Up to {TOLERANCE:.0%} is rounding; update the driver, and send this report."
    )
    return Comparison(
        is_fine,
        f"{verdict}: {prompt:.1%} apart for a prompt, {token:.1%} for single tokens.{remedy}",
        {"prompt_logits_error": prompt, "token_logits_error": token},
    )


def _difference(found: bytes, expected: bytes) -> float:
    actual, wanted = (np.frombuffer(each, np.float32).astype(np.float64) for each in (found, expected))
    difference = float(np.sqrt(np.mean((actual - wanted) ** 2)) / wanted.std())
    # A broken kernel often gives NaN, which max() would pass over.
    return difference if np.isfinite(difference) else MOST_DIFFERENCE


def compare_gpu_memory(confirmed: int, taken: int, allowed: int, whose: str = "") -> Comparison:
    """Judges the GPU memory that a load took. `allowed` is the margin over the confirmed memory."""
    figures = {"confirmed_bytes": float(confirmed), "taken_bytes": taken}
    start = f"Memory{whose}: {format_size(confirmed)} confirmed"
    if taken <= 0:
        return Comparison(
            True, f"{start}. What is taken cannot be told, as the driver reports none.", figures
        )
    is_fine = taken <= confirmed + allowed + DRIVER_SLACK_BYTES
    remark = (
        f" That is over the {format_size(allowed)} allowed for, so a model that fills it may fail or crawl."
    )
    line = f"{start}, and the driver reports {format_size(taken)} taken.{'' if is_fine else remark}"
    return Comparison(is_fine, line, figures)


def compare_ram(confirmed: int, resident: Sequence[int], file_bytes: int) -> Comparison:
    """Judges the RAM in use. `resident` is by process, and counts the model file's pages too."""
    is_fine = sum(resident) <= confirmed + file_bytes + PROGRAM_BYTES * len(resident)
    line = (
        f"RAM: {format_size(confirmed)} confirmed, and {format_size(sum(resident))} resident "
        "with the program and the mapped file."
    )
    remark = "" if is_fine else " That is more than they account for."
    return Comparison(
        is_fine, line + remark, {"confirmed_ram_bytes": confirmed, "resident_bytes": sum(resident)}
    )


def compare_speeds(predicted: Cost, timings: Timings, load_s: float) -> list[Comparison]:
    prompt = f"Prompts of {timings.prompt_tokens:,} tokens"
    speeds = (
        ("Replies", "tokens_per_s", "tok/s", timings.tokens_per_s),
        (prompt, "prompt_tokens_per_s", "tok/s", timings.prompt_tokens_per_s),
        ("Loading", "load_s", "s", load_s),
    )
    comparisons = []
    for label, name, unit, measured in speeds:
        expected = getattr(predicted, name)
        remark = _how_far_out(expected / measured if unit == "s" else measured / expected)
        line = f"{label}: {format_rate(expected)} {unit} predicted, {format_rate(measured)} measured{remark}."
        comparisons.append(Comparison(True, line, {f"predicted_{name}": expected, name: measured}))
    return comparisons


def _how_far_out(times_faster: float) -> str:
    factor = max(times_faster, 1 / times_faster)
    way = "faster" if times_faster > 1 else "slower"
    return f", {format_rate(factor)} times {way}" if factor >= NOTABLE_FACTOR else ""
