import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from packtrain.errors import ProtocolError
from packtrain.network.tunnel.relay import Relay
from packtrain.protocol import rpc
from packtrain.protocol.rpc import RpcCommand


def request(command):
    size = rpc.BODY_SIZES[command].start
    return rpc.REQUEST.pack(command, size) + bytes([command]) * size


class Wire(io.BytesIO):
    flushes = 0

    def flush(self):
        self.flushes += 1


@given(st.lists(st.tuples(st.sampled_from(list(rpc.BODY_SIZES)), st.binary())))
def test_requests_and_replies_pass_unchanged_and_small_writes_are_joined(calls):
    requests = b"".join(request(command) for command, _ in calls)
    replies = b"".join(rpc.reply(reply) for command, reply in calls if command in rpc.ANSWERED)
    onward, back = Wire(), Wire()
    Relay(io.BytesIO(requests), onward, io.BytesIO(replies), back.write).run({})
    assert (onward.getvalue(), back.getvalue()) == (requests, replies)
    assert onward.flushes == sum(command in rpc.ANSWERED | rpc.STARTS_WORK for command, _ in calls)


@pytest.mark.parametrize("number", [7, 20, 21, 22, 23, *rpc.TICKETS, 255])
def test_commands_that_we_do_not_use_never_pass(number):
    onward = Wire()
    with pytest.raises(ProtocolError, match="not allowed"):
        Relay(io.BytesIO(rpc.REQUEST.pack(number, 0)), onward, None, None).run({})
    assert onward.getvalue() == b""


def test_a_request_of_the_wrong_size_never_passes():
    with pytest.raises(ProtocolError, match="cannot be"):
        rpc.parse_request(rpc.REQUEST.pack(RpcCommand.GRAPH_COMPUTE, 2**40))
