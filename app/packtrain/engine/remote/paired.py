"""The paired form of a RemoteNode."""

from packtrain.engine.native import bindings
from packtrain.errors import PacktrainError
from packtrain.network.identity import Identity
from packtrain.network.tunnel.loopback import EnginePort
from packtrain.network.tunnel.near_end import OnLoss
from packtrain.network.tunnel.tunnel import ModelUse, Tunnel
from packtrain.protocol.gate import Contact, OpenLease
from packtrain.storage.home import Home


class PairedNode(Tunnel):
    """A lease on a paired computer, with a port for our own engine. `sizes` are by device name."""

    def __init__(
        self, lender: Contact, sizes: dict[str, int], fail: OnLoss, use: ModelUse | None = None
    ) -> None:
        lease = OpenLease(bindings.engine_version().decode(), sizes)
        identity = Identity.open(Home.open().identity)
        self.port = EnginePort(self.relay)
        super().__init__(identity, lender, lease, fail, use)

    def look_for_loss(self) -> PacktrainError | None:
        return self.loss

    def close(self) -> None:
        self.port.close()
        super().close()
