"""The full check's report: plain text that is safe to send to anybody."""

import datetime
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from packtrain import __version__
from packtrain.errors import PacktrainError
from packtrain.protocol.checkup import StepResult
from packtrain.system.machine import default_threads
from packtrain.units import format_size


def report_name() -> str:
    return f"packtrain-report-{datetime.datetime.now():%Y-%m-%d-%H%M%S}.txt"


def report_text(outcomes: Sequence[StepResult], is_finished: bool) -> str:
    faulty = [each.subject for each in outcomes if not each.is_fine]
    verdict = f"Something is wrong with: {'; '.join(faulty)}." if faulty else "Nothing was found wrong."
    lines = [
        "Packtrain's full check",
        "",
        verdict if is_finished else f"The check was not finished. {verdict}",
        "",
        f"Packtrain {__version__}, {'installed' if getattr(sys, 'frozen', False) else 'from source'}, "
        f"on Python {platform.python_version()}",
        _system(),
    ]
    for each in outcomes:
        lines += ["", f"{'ok' if each.is_fine else '!!'}  {each.subject}"]
        lines += [f"    {line}" for line in each.text.splitlines()]
        lines += [f"      {line}" for line in each.details]
    return "\n".join(lines) + "\n"


def save_report(path: Path, text: str) -> None:
    """Writes the file, and only then cuts it to length, so that a kill cannot leave it empty."""
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(text.encode())
            file.truncate()
    except OSError as error:
        raise PacktrainError(
            f"Cannot write the report to {path} ({error.strerror})", "choose another place"
        ) from error


def _system() -> str:
    # The numbers only: whoever builds a kernel may put any name after them.
    release = re.split(r"[^\d.]", platform.mac_ver()[0] or platform.release())[0]
    return (
        f"{platform.system()} {release} on {platform.machine()}, with {default_threads()} cores "
        f"and {format_size(psutil.virtual_memory().total)} of RAM"
    )
