"""Where models are looked for."""

import os
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path


def other_apps_folders() -> Iterator[tuple[str, Path]]:
    """The folders where other apps keep models, each with its app's name."""
    if os.environ.get("PACKTRAIN_OTHER_APPS") == "0":
        return
    home = Path.home()
    hugging_face = _set_by("HF_HOME") or (_set_by("XDG_CACHE_HOME") or home / ".cache") / "huggingface"
    for cache in (_set_by("HF_HUB_CACHE"), _set_by("HUGGINGFACE_HUB_CACHE"), hugging_face / "hub"):
        # A snapshot's links have the names. The blobs beside it are named by hash.
        for snapshots in sorted(cache.glob("models--*/snapshots")) if cache else ():
            yield "Hugging Face", snapshots
    yield "LM Studio", home / ".lmstudio/models"
    yield "LM Studio", home / ".cache/lm-studio/models"
    yield "llama.cpp", _set_by("LLAMA_CACHE") or user_cache_path("llama.cpp", False, opinion=False)


def ggufs_in(root: Path) -> Iterator[Path]:
    """The GGUF files under a folder. It follows links to folders, and visits each folder once."""
    if os.path.isfile(root):  # noqa: PTH113 (Path.is_file raises where access is denied)
        yield root
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(each for each in folders if not each.endswith(".download"))
        yield from (Path(folder, each) for each in sorted(names) if each.lower().endswith(".gguf"))


def _set_by(variable: str) -> Path | None:
    value = os.environ.get(variable, "").strip()
    return Path(value).expanduser() if value else None
