"""Repositories on the hub and the models in them. Every name that the hub gives is untrusted."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from packtrain.errors import PacktrainError
from packtrain.models.files import is_named, model_name, part_names
from packtrain.models.summary import quantisation_in
from packtrain.planning.values.computers import Size

# Safe as a file's name on every system.
_SEGMENT = r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)(?:[./]|\Z))\w(?:[\w.+-]{0,148}\w)?"
_REPOSITORY = re.compile(rf"{_SEGMENT}/{_SEGMENT}", re.ASCII)
_FILE = re.compile(rf"(?:{_SEGMENT}/){{0,4}}{_SEGMENT}", re.ASCII)
# Projectors, calibration data and draft heads. The header of the file that is chosen has the last word.
_COMPANION = re.compile(
    r"mmproj|(?:^|/)(?:imatrix|mtp-|eagle3-|dflash-|dspark-)|imatrix\.gguf$", re.IGNORECASE
)


class HubFile(Struct, frozen=True):
    """A file in a repository."""

    name: str
    size: Size
    sha256: str


class Variant(Struct, frozen=True):
    """One quantisation of a model, at one commit."""

    repository: str
    revision: str
    files: tuple[HubFile, ...]

    @property
    def name(self) -> str:
        return model_name(Path(self.files[0].name))

    @property
    def quantisation(self) -> str:
        return quantisation_in(self.name)

    @property
    def size_bytes(self) -> int:
        return sum(each.size for each in self.files)


class Reference(NamedTuple):
    """A repository as the user named it, perhaps with a file or a quantisation."""

    repository: str
    # A file or a quantisation.
    wanted: str = ""
    revision: str = "main"


def endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or "https://huggingface.co"


def is_repository(text: str) -> bool:
    return bool(_REPOSITORY.fullmatch(text))


def is_reference(text: str) -> bool:
    """Whether the text names a repository, as opposed to words to search for."""
    return "/" in text


def parse_reference(text: str) -> Reference:
    """Takes OWNER/NAME, with :QUANTISATION or /FILE after it, or the address of any of its pages."""
    rest = text.strip().strip("\"'<>")
    starts = (endpoint().partition("://")[2], "www.huggingface.co", "huggingface.co", "hf.co")
    rest = re.sub(rf"(?i)^(?:(?:https?://)?(?:{'|'.join(map(re.escape, starts))})/|hf://)", "", rest)
    path, _, quantisation = unquote(re.split("[?#]", rest)[0]).strip("/").partition(":")
    repository, more = "/".join(path.split("/")[:2]), path.split("/")[2:]
    if not is_repository(repository):
        raise PacktrainError(
            f"'{text.strip()}' is not a model on {urlsplit(endpoint()).netloc}",
            "give a name such as unsloth/Qwen3.5-4B-GGUF, or its page's address",
        )
    revision = "main"
    if more[1:] and more[0] in ("blob", "resolve", "tree"):
        revision, more = more[1], more[2:]
    file = "/".join(more)
    return Reference(repository, file if file.lower().endswith(".gguf") else quantisation, revision)


def variants_among(repository: str, revision: str, files: Iterable[HubFile]) -> tuple[Variant, ...]:
    """Groups files into models, the smallest first. One that lacks a part is left out."""
    usable = {
        each.name: each
        for each in files
        if _FILE.fullmatch(each.name)
        and each.name.lower().endswith(".gguf")
        and not _COMPANION.search(each.name)
        and re.fullmatch("[0-9a-f]{64}", each.sha256)
    }
    variants = {
        Variant(repository, revision, tuple(usable[each] for each in names))
        for names in map(part_names, usable)
        if all(each in usable for each in names)
    }
    return tuple(sorted(variants, key=lambda each: (each.size_bytes, each.files[0].name)))


def variant_named(variants: tuple[Variant, ...], wanted: str) -> Variant:
    by_file = (each for each in variants if any(file.name == wanted for file in each.files))
    by_name = (each for each in variants if is_named(each.name, wanted))
    by_kind = (
        each
        for prefix in ("", "UD-")
        for each in variants
        if each.quantisation == prefix + wanted.strip().upper()
    )
    for variant in (*by_file, *by_name, *by_kind):
        return variant
    choices = ", ".join(each.quantisation or each.name for each in variants)
    raise PacktrainError(f"{variants[0].repository} has no '{wanted}'", f"choose from {choices}")
