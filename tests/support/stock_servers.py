"""Stock rpc-servers for tests: the engine's own, unguarded and in a process, and a scripted one."""

import contextlib
import random
import socket
import struct
import subprocess
import sys
import threading
import time

import psutil

from packtrain.network.stock.link import ANSWER_DEADLINE_S, PROTOCOL, StockLink
from packtrain.node.computers.stock_server import speed_key
from packtrain.protocol import rpc
from packtrain.protocol.gate import Address
from packtrain.protocol.rpc import RpcCommand
from packtrain.storage.database import Database
from packtrain.storage.remembered import Remembered
from packtrain.units import GB
from tests.support.speeds import USUAL_SPEED
from tests.support.waiting import wait_until

SERVE = """
import ctypes, sys
from packtrain.engine.native import bindings
from packtrain.engine.native.devices import local_handle
count = int(sys.argv[2])
handles = (ctypes.c_void_p * count)(*[local_handle("CPU")] * count)
bindings.rpc_start_server(sys.argv[1].encode(), None, 1, count, handles)
"""


def list_server_devices(address, deadline_s=ANSWER_DEADLINE_S):
    with contextlib.closing(StockLink(address, deadline_s)) as link:
        return link.devices


class EngineServer:
    """`command` makes the command line from a port. Starting it again keeps the port."""

    def __init__(self, devices=1, command=None):
        self._command = command or (lambda port: [sys.executable, "-c", SERVE, f"127.0.0.1:{port}", devices])
        self.port = 0
        self.start()

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = psutil.Popen(list(map(str, self._command(self.port))), **quiet)
        self.port = wait_until(self.process.net_connections)[0].laddr.port
        self.address = Address("127.0.0.1", self.port)
        self.name, self.device = str(self.address), f"{self.address}/0"

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()

    close = kill

    def known_to(self, home, speed=USUAL_SPEED):
        """Spares that computer the seconds of measuring."""
        with contextlib.closing(Database(home.database)) as database:
            for device in list_server_devices(self.address, 60):
                Remembered(database).put(speed_key(device), speed)
        return self


def replies_of(version=PROTOCOL, memory=((6 * GB, 8 * GB),)):
    """For a ScriptedServer. Before version 4, a server hung up on a greeting with a body."""

    def reply(command, body):
        if command == RpcCommand.HELLO:
            if version[0] >= 4:
                return rpc.reply(bytes(version) + b"\1" * 25)
            return None if body else rpc.reply(bytes(version))
        if command == RpcCommand.DEVICE_COUNT:
            return rpc.reply(struct.pack("<I", len(memory)))
        if command == RpcCommand.GET_DEVICE_MEMORY:
            return rpc.reply(struct.pack("<QQ", *memory[struct.unpack("<I", body)[0]]))
        return None

    return reply


class ScriptedServer:
    """Counts its connections. `reply` gives the bytes that answer a request, or None to hang up."""

    def __init__(self, reply=None):
        self.connections = 0
        self.reply = reply or replies_of()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = Address(*self._listener.getsockname())
        self.name = str(self.address)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                with contextlib.suppress(OSError), connection, connection.makefile("rb") as requests:
                    while header := requests.read(rpc.REQUEST.size):
                        command, size = rpc.REQUEST.unpack(header)
                        if (reply := self.reply(command, requests.read(size))) is None:
                            break
                        connection.sendall(reply)


class UnevenLink:
    """Stands in front of a server, and holds what passes either way for a random time, or until `flowing`."""

    def __init__(self, server, seed):
        self.most_s = self.returned_bytes = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self._server, self._dice = server, random.Random(seed)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = Address(*self._listener.getsockname())
        self.name, self.device = str(self.address), f"{self.address}/0"
        threading.Thread(target=self._serve, daemon=True).start()

    close = ScriptedServer.close
    known_to = EngineServer.known_to

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._server.address)
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, target):
        with source, contextlib.suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    self.flowing.wait()
                    time.sleep(self.most_s * self._dice.random() ** 8)
                    target.sendall(data)
                    self.returned_bytes += len(data) * (source.getpeername() == self._server.address)
            finally:
                target.shutdown(socket.SHUT_RDWR)
