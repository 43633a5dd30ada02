"""Takes what is private out of an error message, so that it can be sent to a stranger."""

import contextlib
import getpass
import re
import socket
import sys
from collections.abc import Iterable
from pathlib import Path

# A path may hold spaces, so all is taken up to a mark that ends a phrase.
_PATH = re.compile(
    r"""(?:(?<![\w/<>])(?:[A-Za-z]:[\\/]|\\\\|(?:~|\.\.?)?[\\/](?=\S))|<folder>)(?:[^"|;:\n]|:(?=\S))*"""
)
# The name of a file of code says where a crash was, and nothing about the user.
_CODE_FILE = re.compile(r".*[\\/]([\w+-]+\.(?:c|cpp|cuh?|h|m|py|so|dll|dylib)\b.*)")
_OTHERS = {
    r"\b[a-z][a-z0-9+]*://\S+": "<address>",
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*": "<address>",
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?(?!\.?\d)": "<address>",
    r"(?<![\w:])(?:(?:HEX:){5,7}|(?:HEX:)+:(?:HEX:)*)HEX\b".replace("HEX", "[0-9a-f]{1,4}"): "<address>",
    r"\b[\w-]+\.(?:local|lan|home)\b": "<address>",
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b": "<id>",
    r"[^\s'\"\\/]+\.gguf\b": "<model>",
}


class Censor:
    """Replaces the user's and the computer's names and folders in a text, and also those that it is given."""

    def __init__(self, names: Iterable[str] = (), folders: Iterable[Path] = ()) -> None:
        host = socket.gethostname()
        own_names, own_folders = (
            [host, host.partition(".")[0]],
            [Path(sys.prefix), Path(sys.executable).parent],
        )
        # A container's user may have neither a name nor a home.
        with contextlib.suppress(OSError, KeyError, ImportError):
            own_names.append(getpass.getuser())
        with contextlib.suppress(RuntimeError):
            own_names.append(Path.home().name)
            own_folders.append(Path.home())
        self._names = re.compile(rf"(?<![^\W_])(?:{_any_of([*names, *own_names])})(?![^\W_])", re.IGNORECASE)
        deep = [str(each) for each in (*folders, *own_folders) if each.name]
        self._folders = re.compile(rf"(?<![\w/])(?:{_any_of(deep)})", re.IGNORECASE)

    def clean(self, text: str) -> str:
        text = self._folders.sub("<folder>", text)
        for pattern, stand_in in _OTHERS.items():
            text = re.sub(pattern, stand_in, text, flags=re.IGNORECASE)
        return self._names.sub("<name>", _PATH.sub(_without_path, text))


def _without_path(path: re.Match[str]) -> str:
    code = _CODE_FILE.fullmatch(path[0])
    return _PATH.sub(_without_path, code[1]) if code else "<path>"


def _any_of(texts: Iterable[str]) -> str:
    """The longest first, so that one that begins another does not cut it in two."""
    return "|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True))) or "(?!)"
