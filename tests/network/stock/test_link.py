import socket
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packtrain.errors import FaultError, PacktrainError
from packtrain.network.stock.link import StockLink, parse_server
from packtrain.protocol import rpc
from packtrain.protocol.gate import Address
from packtrain.protocol.rpc import RpcCommand
from packtrain.units import GB
from tests.support.stock_servers import EngineServer, ScriptedServer, list_server_devices, replies_of

PATIENT_S = 60


def test_the_engines_own_server_is_listed_and_is_busy_while_it_is_held():
    with closing(EngineServer(devices=2)) as server:
        with closing(StockLink(server.address, PATIENT_S)) as held:
            assert [each.id for each in held.devices] == [f"{server.name}/0", f"{server.name}/1"]
            with pytest.raises(FaultError, match="one program at a time"):
                list_server_devices(server.address, 0.3)
        assert list_server_devices(server.address, PATIENT_S) == held.devices


def test_a_closed_port_is_unreachable():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(FaultError, match="cannot be reached"):
            list_server_devices(Address(*reserved.getsockname()))


@pytest.mark.parametrize("version", [(3, 6, 0), (4, 0, 0), (10, 0, 1), (11, 0, 0)])
def test_a_mismatch_names_both_versions(version):
    with closing(ScriptedServer(replies_of(version))) as server, pytest.raises(PacktrainError) as raised:
        list_server_devices(server.address, PATIENT_S)
    assert "speaks RPC {}.{}.{}, and Packtrain speaks 10.0.2".format(*version) in str(raised.value)


@pytest.mark.parametrize("answer", [None, b"HTTP/1.1 400 Bad Request\r\n\r\n"])
def test_another_program_is_not_taken_for_a_server(answer):
    with (
        closing(ScriptedServer(lambda command, body: answer)) as server,
        pytest.raises(PacktrainError, match="names no RPC version"),
    ):
        list_server_devices(server.address, PATIENT_S)


def test_all_of_a_cpus_memory_is_not_believed_free_and_no_offer_reaches_the_engine():
    memory = ((6 * GB, 8 * GB), (32 * GB, 32 * GB), (2 * GB, 2 * GB))
    with (
        closing(ScriptedServer(replies_of(memory=memory))) as server,
        closing(StockLink(server.address, PATIENT_S)) as link,
    ):
        # A GPU's driver is left a gigabyte.
        assert [each.free_bytes / GB for each in link.devices] == [5, 24, 1]
        assert [each.uses_ram for each in link.devices] == [False, True, True]
        assert not any(link.hello[3:])


@settings(max_examples=60)
@given(
    st.sampled_from([RpcCommand.HELLO, RpcCommand.DEVICE_COUNT, RpcCommand.GET_DEVICE_MEMORY]),
    st.binary(max_size=30),
)
def test_any_reply_gives_sound_devices_or_a_sentence(spoiled, body):
    honest = replies_of()

    def reply(command, request):
        return rpc.reply(body) if command == spoiled else honest(command, bytes(len(request)))

    with closing(ScriptedServer(reply)) as server:
        try:
            devices = list_server_devices(server.address, PATIENT_S)
        except PacktrainError as error:
            devices, problem = (), str(error)
    assert all(0 <= each.free_bytes <= each.total_bytes <= 2**62 for each in devices)
    assert devices or server.name in problem


def test_an_address_has_llama_cpps_usual_port():
    assert parse_server(" Phone.local ") == ("phone.local", 50052)
