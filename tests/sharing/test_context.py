import pytest

from packtrain.errors import PacktrainError
from packtrain.planning.values.computers import Device
from packtrain.protocol.engine import Inventory
from packtrain.protocol.gate import Contact, ShareOptions
from packtrain.sharing.context import GateContext
from packtrain.units import GB

CPU = Device("CPU", "", GB, GB, uses_ram=True)


async def test_an_introduced_lender_serves_only_its_introducers_loads(home):
    gate = GateContext(home, Inventory("1", (CPU,), CPU), ShareOptions("desk"))
    attic, laptop, guest = (Contact(name, name.encode(), ()) for name in ("attic", "laptop", "guest"))
    for each in (laptop, guest):
        gate.peers.add(each, lends=False, borrows=True)
    gate.peers.add(attic, lends=True, borrows=False, introducer=laptop.certificate)

    assert gate.lender(attic, laptop.certificate) == attic
    with pytest.raises(PacktrainError, match="packtrain introduce desk attic"):
        gate.lender(attic, guest.certificate)
    assert not gate.peers.find(attic.certificate).lends
