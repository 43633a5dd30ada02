"""Builds Packtrain's engine and tries it on this computer's GPU, with no network.

It exits with 75 when it has stopped for time: run it again, and it goes on from there.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import venv
from pathlib import Path

KIT = Path(__file__).resolve().parent
STEPS = ("build", "doctor", "job")
RUN_AGAIN = 75
# A check that is cut short starts afresh, so it is not begun with less than this part of the time.
CHECK_NEEDS = 0.2
GRACE_S = 5


class Workshop:
    """The folder in which the kit is unpacked and built. It keeps what each step has done."""

    def __init__(self, folder, backend):
        self.folder = folder
        self.backend = backend
        self.results = folder / "results"
        self.project = folder / "project"
        self.record = self.project / "steps.json"
        self.scratch = folder / "tmp"
        self.python = folder / "venv/bin/python"

    def unpack(self):
        """A kit with other contents forgets the results, but not the compiled objects."""
        archives = b"".join(each.read_bytes() for each in sorted(KIT.glob("*.tar.*")))
        stamp, wanted = self.folder / "unpacked", hashlib.sha256(archives).hexdigest()
        if stamp.exists() and stamp.read_text() == wanted:
            return
        for stale in (self.results, self.project):
            shutil.rmtree(stale, ignore_errors=True)
        self.results.mkdir(parents=True)
        environment = self.folder / "venv"
        venv.create(environment, clear=True, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
        for name, target in (("packages.tar.gz", packages), ("project.tar.gz", self.project)):
            with tarfile.open(KIT / name) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
                archive.extractall(target)
        (packages / "packtrain.pth").write_text(f"{self.project / 'app'}\n{self.project}\n")
        stamp.write_text(wanted)

    def command(self, step):
        return {
            "build": ["tests.gpu_kit.build", self.backend, KIT / "engine.tar.xz", self.folder],
            "doctor": ["packtrain", "doctor", "--full", "--report", self.results / "doctor-report.txt"],
            "job": ["tests.gpu_kit.main_job", self.backend, self.results / "job.json"],
        }[step]

    def environment(self):
        def with_first(variable, *folders):
            return os.pathsep.join(filter(None, (*map(str, folders), os.environ.get(variable))))

        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        return inherited | {
            # CMake, ninja and parts of CUDA may be packages of the Python that runs the kit.
            "PATH": with_first("PATH", Path(sys.executable).parent),
            "KIT_SITE_PACKAGES": os.pathsep.join([*site.getsitepackages(), *filter(None, sys.path)]),
            "LD_LIBRARY_PATH": with_first("LD_LIBRARY_PATH", self.folder / "cuda/lib"),
            "PACKTRAIN_HOME": str(self.folder / "home"),
            "PACKTRAIN_INTERFACES": "lo",
            "PACKTRAIN_OTHER_APPS": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            "TMPDIR": str(self.scratch),
        }

    def run(self, step, seconds):
        """Returns its exit code, or None if the time ran out."""
        command = [self.python, "-m", *self.command(step)]
        # A step that was cut short may have left a large model there.
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        # Through tee, so that the log is whole however this ends.
        with subprocess.Popen(["tee", "-a", self.results / f"{step}.log"], stdin=subprocess.PIPE) as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log.stdin, "stderr": log.stdin}
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment(), start_new_session=True, **streams
            )
            try:
                return process.wait(seconds)
            except subprocess.TimeoutExpired:
                return None
            finally:
                end_group(process)


def end_group(process):
    """Ninja, asked to end, ends its compilers and keeps a record of what is finished."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_S
        while time.monotonic() < deadline:
            process.poll()
            os.killpg(process.pid, 0)
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def work_through(workshop, asked, seconds):
    """Returns the kit's exit code. A step that was asked for by name runs even if it has run before."""
    deadline, record = time.monotonic() + seconds, workshop.record
    outcomes = json.loads(record.read_text()) if record.exists() else {}
    pending = asked or [each for each in STEPS[1:] if each not in outcomes]
    if outcomes.get("build") != "passed":
        pending = ["build", *(each for each in pending if each != "build")]
    for position, step in enumerate(pending):
        started = time.monotonic()
        if position and deadline - started < CHECK_NEEDS * seconds:
            print(f"Too little time is left for {step}; run this again.")
            return RUN_AGAIN
        print(f"== {step}", flush=True)
        code = workshop.run(step, deadline - started)
        # A check fails for time only if it had all of it.
        if code is None and (position or step == "build"):
            print(f"The time ran out during {step}; run this again.")
            return RUN_AGAIN
        outcomes[step] = {0: "passed", None: "ran out of time"}.get(code, "failed")
        record.write_text(json.dumps(outcomes))
        print(f"== {step} {outcomes[step]} after {time.monotonic() - started:.0f} s", flush=True)
        if step == "build" and code:
            break
    print(", ".join(f"{step} {outcome}" for step, outcome in outcomes.items()))
    return int(set(outcomes.values()) != {"passed"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the folder that gets the reports and logs")
    parser.add_argument("--step", action="append", choices=STEPS, help="only this one, also a second time")
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=9, help="stop after this long (default: 9)")
    parser.add_argument("--work", type=Path, help="the folder to build in (default: a temporary one)")
    options = parser.parse_args()
    wanted = json.loads((KIT / "kit.json").read_text())["python"]
    if not sys.version.startswith(f"{wanted}."):
        sys.exit(f"This kit was packed for Python {wanted}; run it with that, or pack another.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(RUN_AGAIN))
    work = options.work or Path(tempfile.gettempdir(), f"packtrain-kit-{os.getuid()}")
    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    if work.lstat().st_uid != os.getuid():
        sys.exit(f"{work} belongs to another account; choose a folder with --work.")
    workshop = Workshop(work.resolve() / options.backend, options.backend)
    workshop.unpack()
    try:
        return work_through(workshop, options.step, 60 * options.minutes)
    finally:
        shutil.copytree(workshop.results, options.results, dirs_exist_ok=True)
        for log in workshop.folder.glob("home/packtrain.log"):
            shutil.copy(log, options.results)


if __name__ == "__main__":
    sys.exit(main())
