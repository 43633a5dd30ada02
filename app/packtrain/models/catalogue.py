"""A short list of good models."""

import functools

import msgspec

from packtrain.models.fit import Room, needs
from packtrain.models.shape import Shape
from packtrain.storage.resources import read_resource


class Suggestion(msgspec.Struct, frozen=True):
    title: str
    repository: str
    note: str
    # The files' sizes by quantisation, smallest first. Those under three bits a weight are left out.
    million_bytes: dict[str, int]
    shape: Shape

    @property
    def sizes(self) -> dict[str, int]:
        return {kind: size * 10**6 for kind, size in self.million_bytes.items()}

    @property
    def size_bytes(self) -> int:
        """At about four bits a weight."""
        return next(size for kind, size in self.sizes.items() if kind.endswith("Q4_K_M"))

    @property
    def needs_gpu(self) -> bool:
        return not self.shape.experts and self.size_bytes > 5e9


@functools.cache
def catalogue() -> tuple[Suggestion, ...]:
    """The best comes last."""
    return msgspec.json.decode(read_resource("catalogue.json"), type=tuple[Suggestion, ...])


def best_that_fits(room: Room) -> Suggestion | None:
    fitting = [
        each
        for each in catalogue()
        if needs(each.size_bytes) <= (room.on_gpus if each.needs_gpu else room.pool)
    ]
    return fitting[-1] if fitting else None
