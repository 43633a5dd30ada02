"""The graphs that a lease leaves in its worker, which is simulated here."""

import random
import struct

import pytest

from packtrain.errors import ProtocolError
from packtrain.protocol.rpc import RpcCommand
from packtrain.sharing.leases import graphs

START = struct.Struct("<IQ")


def test_a_worker_keeps_few_graphs_and_still_computes_each_one_that_is_named(monkeypatch):
    monkeypatch.setattr(graphs, "WORKER_BYTES", 1000)
    kept, computed, named, dice = {}, [], {}, random.Random(0)

    def worker(command, body):
        if command is RpcCommand.GRAPH_COMPUTE:
            kept[body[: START.size]] = body[START.size :]
        computed.append(kept[body[: START.size]])

    lease = graphs.Graphs(worker)
    for name in range(1, 500):
        start = START.pack(dice.randrange(2), name)
        named[start] = dice.randbytes(100)
        lease.compute(start + named[start])
        lease.recompute(earlier := dice.choice(list(named)[-dice.choice([3, 500]) :]))
        assert computed[-2:] == [named[start], named[earlier]]
    assert len(kept) == 20

    lease.forget()
    with pytest.raises(ProtocolError):
        lease.recompute(start)
