"""Where the user last put each model."""

from packtrain.network.identity import fingerprint
from packtrain.planning.placement import with_nodes_renamed
from packtrain.planning.values.names import LOCAL, same_name
from packtrain.planning.values.plan import Placement
from packtrain.protocol.engine import ModelHeader
from packtrain.storage.peers import Peers
from packtrain.storage.remembered import Remembered


class SavedPlacements:
    """Placements that name computers by certificate, so that they outlast a change of name."""

    def __init__(self, remembered: Remembered, peers: Peers) -> None:
        self._remembered = remembered
        self._peers = peers

    def remember_choice(self, header: ModelHeader, placement: Placement) -> None:
        self._remembered.put(_choice_key(header), self.by_identity(placement))

    def last_choice(self, header: ModelHeader) -> Placement:
        return self.by_name(self._remembered.get(_choice_key(header), Placement) or Placement())

    def by_identity(self, placement: Placement) -> Placement:
        return with_nodes_renamed(placement, lambda name: identity_of(name, self._peers))

    def by_name(self, placement: Placement) -> Placement:
        names = {fingerprint(each.certificate): each.name for each in self._peers.all()}
        return with_nodes_renamed(placement, lambda identity: names.get(identity, identity))


def identity_of(name: str, peers: Peers) -> str:
    """A paired computer's fingerprint. Any other name stands for itself."""
    found = (fingerprint(each.certificate) for each in peers.all() if same_name(each.name, name))
    return LOCAL if same_name(name, LOCAL) else next(found, name)


def _choice_key(header: ModelHeader) -> str:
    return f"choice {header.size_bytes} {header.name}"
