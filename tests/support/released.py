"""Rebuilds the home folders that are frozen in tests/released."""

import contextlib
import hashlib
import shutil
import sqlite3
from pathlib import Path

import gguf

from packtrain.storage.home import Home
from tests.faults.counting_model import write_counting_model

FROZEN = Path(__file__).parents[1] / "released/0.1.0"
FROZEN_PORTS = {"desk": 45209, "attic": 38039}
_MODEL_SHA256 = "b7c391ac2d11abf955e05cdff01019ba0250514a257aa1ebd7907f592697d1e4"


def write_released_model(folder):
    """The model that the stores hold, and that wrote the chats of `mule`."""
    words = dict.fromkeys(("<think>", "Hmm", "</think>"), gguf.TokenType.NORMAL)
    path = write_counting_model(folder / "mule.gguf", words=words, layers=2, width=256, feed_forward=256)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == _MODEL_SHA256, (
        "the generator's output has changed"
    )
    return path


def released_home(name, parent, model=None, ports=None):
    """Uses none of today's storage code. `ports` are where the other computers listen now, by name."""
    root = shutil.copytree(FROZEN / name, parent / name, ignore=shutil.ignore_patterns("*.sql"))
    dump = (FROZEN / name / "packtrain.sql").read_text(encoding="utf-8")
    for other, port in (ports or {}).items():
        dump = dump.replace(f'"127.0.0.1",{FROZEN_PORTS[other]}]', f'"127.0.0.1",{port}]')
    with contextlib.closing(sqlite3.connect(root / "packtrain.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {dump}")
    for replica in root.glob("packtrain-store-1/*") if model else ():
        shutil.copy(model, replica / "model-00001-of-00001.gguf")
    return Home(root)
