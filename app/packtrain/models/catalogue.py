"""A short list of good models."""

import functools

import msgspec

from packtrain.models.shape import ModelShape
from packtrain.storage.resources import read_resource


class Suggestion(msgspec.Struct, frozen=True):
    """A model in the catalogue, with the size of each quantisation."""

    title: str
    repository: str
    note: str
    # The files' sizes by quantisation. Those under three bits a weight are left out.
    million_bytes: dict[str, int]
    shape: ModelShape

    @property
    def sizes(self) -> dict[str, int]:
        return {kind: size * 10**6 for kind, size in self.million_bytes.items()}


@functools.cache
def catalogue() -> tuple[Suggestion, ...]:
    """The suggested models, with the best last."""
    return msgspec.json.decode(read_resource("catalogue.json"), type=tuple[Suggestion, ...])
