import contextlib
import socket

from packtrain.network.tunnel.loopback import new_secret
from packtrain.processes.child import child_process
from packtrain.processes.roles import Role
from packtrain.protocol import rpc
from packtrain.protocol.engine import StartWorker, WorkerReady


def greet(port, first):
    with socket.create_connection(("127.0.0.1", port), 5) as connection:
        connection.sendall(first + rpc.STOCK_HELLO)
        with contextlib.suppress(ConnectionError):
            return connection.recv(100)
    return b""


async def test_a_worker_serves_only_those_who_know_its_secret():
    secret = new_secret()
    async with child_process(Role.WORKER) as worker:
        worker.send(StartWorker(("CPU",), 1, secret))
        port = (await worker.receive(WorkerReady)).port
        assert greet(port, b"") == b""
        assert greet(port, new_secret()) == b""
        assert greet(port, secret) != b""
