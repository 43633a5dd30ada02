"""`packtrain forward`, with our own engine as the plain client."""

import contextlib
import socket
import subprocess
import sys

import pytest

from packtrain.errors import PacktrainError
from packtrain.network.stock.link import StockLink
from packtrain.protocol import rpc
from packtrain.protocol.gate import Address
from packtrain.protocol.rpc import RpcCommand
from packtrain.units import MB
from tests.support.examples import example
from tests.support.random_models import write_random_model
from tests.support.waiting import wait_until

# With no near end of ours in between, it connects again and again, as llama.cpp's own programs do.
CLIENT = """
import sys
from packtrain.engine.native.model import EngineModel
from packtrain.engine.native.devices import server_handles
devices = [handle for endpoint in sys.argv[2:] for handle in server_handles(endpoint)]
llm = EngineModel(
    sys.argv[1], devices=devices, n_gpu_layers=-1, n_threads=1, n_threads_batch=1, verbose=False
)
llm.eval([1, 40, 50])
print(llm.last_logits().tolist())
"""


@pytest.fixture
def laptop(computer):
    return computer("laptop")


@pytest.fixture
def desk(computer, laptop):
    return computer("desk").lend_to(laptop, "--memory", "256M")


@pytest.fixture
def forward(laptop, desk):
    forward = laptop.start(*example("stock.md", "sh", "packtrain forward").split()[1:], "--port", 0)
    forward.listening = forward.next("listening")
    forward.address = Address("127.0.0.1", forward.listening["port"])
    return forward


def allocate(link, size):
    reply = link.exchange(rpc.request(RpcCommand.ALLOC_BUFFER, rpc.ALLOC_REQUEST.pack(0, size)))
    return rpc.ALLOC_REPLY.unpack(reply)[0]


def free_bytes(link):
    return rpc.MEMORY_REPLY.unpack(link.exchange(rpc.request(RpcCommand.GET_DEVICE_MEMORY, bytes(4))))[0]


def connected(forward):
    return contextlib.closing(StockLink(forward.address, deadline_s=60))


def test_programs_use_it_in_turn_and_leave_nothing_held(forward, desk, tmp_path):
    model = write_random_model(tmp_path / "mule.gguf")

    def logits(*endpoints):
        return subprocess.check_output([sys.executable, "-c", CLIENT, model, *endpoints])

    assert "every local account" in forward.listening["warning"]
    assert not desk.sharing.children("worker")
    assert logits(str(forward.address)) == logits(str(forward.address)) == logits()
    wait_until(lambda: not desk.sharing.children("worker"))
    assert forward.all("problem") == []


def test_it_keeps_to_the_owners_limit_and_pause(forward, desk, laptop):
    with connected(forward) as first, connected(forward) as second:
        assert free_bytes(first) == 256 * MB
        assert allocate(first, 100 * MB)
        assert free_bytes(second) == 156 * MB
        assert not allocate(second, 200 * MB)
        assert "desk/CPU is in use by laptop" in forward.next("problem")["message"]

        desk.run("pause")
        assert "paused" in forward.next("problem")["message"]
    with pytest.raises(PacktrainError), connected(forward):
        pass
    assert "paused" in laptop.refused("forward", "Desk", "--port", 0)

    desk.run("resume")
    with connected(forward) as link:
        assert allocate(link, 200 * MB)


def test_a_model_that_nobody_uses_makes_way(forward, desk, laptop, tmp_path):
    laptop.chat(write_random_model(tmp_path / "mule.gguf"), "--run-on", "desk", tokens=1)
    with connected(forward) as link:
        wait_until(lambda: free_bytes(link) == 256 * MB)
        assert desk.sharing.children("runner")
        assert allocate(link, 250 * MB)
    wait_until(lambda: not desk.sharing.children("runner"))


def test_mistakes_are_named(forward, desk, laptop):
    assert "pair with it first" in laptop.refused("forward", "attic")
    assert "is in use" in laptop.refused("forward", "desk", "--port", forward.address.port)

    with socket.create_connection(forward.address, 30) as browser, contextlib.suppress(ConnectionError):
        browser.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert browser.recv(100) == b""
    assert not desk.sharing.children("worker")

    with socket.create_connection(forward.address) as older:
        older.sendall(rpc.request(RpcCommand.HELLO, b""))
        assert "RPC 10.0.2" in forward.next("problem")["message"]
