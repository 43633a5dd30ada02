import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from packtrain.errors import PacktrainError, Problem, ProtocolError
from packtrain.processes.channel import BlockingChannel
from packtrain.protocol.engine import check_engine_versions
from packtrain.protocol.framing import LENGTH, MAX_FRAME, Failure, decode, encode
from packtrain.protocol.gate import PairBegin
from packtrain.protocol.runner import Piece, Stop, Token


def channel_reading(data):
    return BlockingChannel(io.BytesIO(data), None)


@given(
    st.lists(
        st.builds(
            Token, st.integers(0, 2**31), st.tuples(st.builds(Piece, call_id=st.just("") | st.just("a")))
        )
        | st.just(Stop("a"))
    )
)
def test_messages_cross_any_byte_stream(messages):
    channel = channel_reading(b"".join(map(encode, messages)))
    assert [channel.receive(Token | Stop) for _ in messages] == messages
    with pytest.raises(ConnectionError):
        channel.receive(Token)


@given(st.data())
def test_a_damaged_message_is_an_error_or_a_valid_message(data):
    body = bytearray(encode(PairBegin("desk", b"certificate", b"exchange", False))[LENGTH.size :])
    for _ in range(data.draw(st.integers(1, 4))):
        body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(ProtocolError):
        assert isinstance(decode(bytes(body), PairBegin).name, str)


def test_an_oversized_or_unexpected_message_is_refused():
    with pytest.raises(ProtocolError, match="over the limit"):
        channel_reading(LENGTH.pack(MAX_FRAME + 1)).receive(Token)
    with pytest.raises(ProtocolError, match="unreadable"):
        channel_reading(encode(Stop("a"))).receive(Token)


def test_a_failure_is_raised_in_place_of_any_message():
    with pytest.raises(PacktrainError, match="gone") as raised:
        channel_reading(encode(Failure(Problem("gone"), ("desk/CPU",)))).receive(Token)
    assert raised.value.lost == ("desk/CPU",)


def test_engine_versions_are_compared_whole_and_by_number():
    check_engine_versions({"desk": "0.3.38 (RPC 10.0.2)", "laptop": "0.3.38 (RPC 10.0.2)"})
    with pytest.raises(PacktrainError, match="update Packtrain on laptop"):
        check_engine_versions({"desk": "0.3.38 (RPC 10.0.10)", "laptop": "0.3.38 (RPC 10.0.2)"})
