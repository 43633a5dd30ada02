"""A real disk that can be filled: a tmpfs, in a mount namespace that ends with the test."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

_UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")


class SmallDisk:
    """Only what is started with `prefix` sees it."""

    def __enter__(self):
        if sys.platform != "linux" or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("needs mount namespaces")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen([*_UNSHARE, "sh", "-c", "echo; exec cat"], **pipes)
        self._holder.stdout.readline()
        target = f"--target={self._holder.pid}"
        self.prefix = ("nsenter", target, "--user", "--mount", "--preserve-credentials", "--wd")
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def take_over(self, folder):
        """The folder's files move onto it. `root` is where this process finds them."""
        script = 'cd "$0" && mount -t tmpfs -o size=8m none "$0" && cp -a . "$0"'
        subprocess.run([*self.prefix, "sh", "-c", script, folder], check=True)
        self.root = Path(f"/proc/{self._holder.pid}/root{folder}")

    def fill(self):
        with (self.root / "filler").open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(65536))

    def make_room(self):
        (self.root / "filler").unlink()
