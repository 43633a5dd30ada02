"""The gate's port: accepts connections, secures them, and hands each to its service."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from packtrain.errors import PacktrainError
from packtrain.network.identity import Identity
from packtrain.network.links import peer_certificate
from packtrain.network.ports import PortError, open_port
from packtrain.processes.channel import Channel, SocketChannel
from packtrain.protocol.framing import MAX_FRAME, MAX_STRANGER_FRAME, Failure, Message
from packtrain.protocol.gate import BANNER, DEFAULT_PORT, PROTOCOL_VERSION, Service
from packtrain.sharing.access.connection_limits import ConnectionLimits, TooManyConnectionsError
from packtrain.system.tasks import Background, call_from_thread, start_thread
from packtrain.units import MB

log = logging.getLogger(__name__)

HANDSHAKE_DEADLINE_S = 5.0
MOST_UNREAD_BYTES = 8 * MB
RESET_WAIT_S = 0.2


class GateServices(NamedTuple):
    """Who gets in, and what serves each kind of caller. The bytes are a caller's certificate.

    `share`, in sharing/main.py, fills it from the OwnerService and the BorrowerService.
    """

    borrowers: Callable[[], Iterable[bytes]]
    serve_pairing: Callable[[Channel], Awaitable[None]]
    serve_owner: Callable[[Channel], Awaitable[None]]
    serve_borrower: Callable[[Channel, bytes], Awaitable[None]]
    # On the connection's own thread.
    serve_bulk: Callable[[SocketChannel, bytes], None]
    # Hears of a caller's address, and which computer to update. None once a borrower gets in from there.
    note_version: Callable[[str, str | None], object]


class _CallerChannel(Channel):
    """Cuts off a caller who has stopped reading, whose messages would otherwise pile up here."""

    def send(self, *messages: Message) -> None:
        transport = self.writer.transport
        if not transport.is_closing() and transport.get_write_buffer_size() > MOST_UNREAD_BYTES:
            transport.abort()
        super().send(*messages)


def listen(hosts: list[str], port: int | None) -> list[socket.socket]:
    """Opens the gate's port. With none given, it takes the usual one, or any other if that is taken."""
    try:
        return open_port(hosts, DEFAULT_PORT if port is None else port)
    except PortError:
        if port is None:
            return open_port(hosts, 0)
        raise


async def _has_read_all(connection: socket.socket) -> bool:
    """Of a caller who has hung up. One that left bytes unread, as a port scan does, resets the connection."""
    await asyncio.sleep(RESET_WAIT_S)
    return not connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


class Listener:
    """Listens on the gate's port, and limits how many connections each kind of caller may hold."""

    def __init__(self, identity: Identity, services: GateServices, background: Background) -> None:
        self._identity = identity
        self._services = services
        self._background = background
        self._loop = asyncio.get_running_loop()
        self._limits = ConnectionLimits(identity.certificate)
        self._accepting: dict[str, asyncio.Task[None]] = {}

    def open(self, listeners: list[socket.socket]) -> None:
        for listener in listeners:
            listener.setblocking(False)
            accepting = self._accepting[listener.getsockname()[0]] = self._background.start(
                self._accept(listener)
            )
            accepting.add_done_callback(lambda _, listener=listener: listener.close())  # type: ignore[misc]

    def move_to(self, hosts: list[str], port: int) -> None:
        """Listens on these hosts and no others."""
        for host in self._accepting.keys() - hosts:
            self._accepting.pop(host).cancel()
        self.open(open_port([host for host in hosts if host not in self._accepting], port))

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, (host, _) = await self._loop.sock_accept(listener)
            except OSError as error:  # such as running out of file descriptors
                log.warning("Cannot accept a connection: %s", error)
                await asyncio.sleep(0.1)
                continue
            self._background.start(self._serve(connection, host))
            # While callers are queuing, accepting never waits, and would starve those already in.
            await asyncio.sleep(0)

    async def _serve(self, connection: socket.socket, host: str) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
            closing.enter_context(connection)
            with self._limits.stranger(host):
                async with asyncio.timeout(HANDSHAKE_DEADLINE_S):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    # On a link with no heartbeats, a vanished caller would keep its place for ever.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    await self._loop.sock_sendall(connection, BANNER + bytes([PROTOCOL_VERSION]))
                    service = await self._loop.sock_recv(connection, 1)
                if service == Service.LATER_VERSION:
                    self._services.note_version(host, "this computer")
                elif not service and await _has_read_all(connection):
                    # All that an earlier version does, having seen ours.
                    self._services.note_version(host, "that one")
                if service not in (Service.PAIRING, Service.CONTROL, Service.BULK):
                    return
                if service == Service.BULK:
                    await self._start_bulk(connection)
                    return
                # The transport has the socket from here on.
                closing.pop_all()
                if service == Service.PAIRING:
                    channel = await self._secure(connection, ())
                    closing.callback(channel.writer.transport.abort)
                    await _converse(channel, self._services.serve_pairing)
                    # One that never answers the goodbye is still a stranger.
                    await channel.writer.wait_closed()
                    return
                channel = await self._secure(connection, self._trusted())
            await _converse(channel, self._serve_control)

    async def _serve_control(self, channel: Channel) -> None:
        certificate = peer_certificate(channel)
        with self._limits.paired(certificate):
            if certificate == self._identity.certificate:
                await self._services.serve_owner(channel)
            else:
                self._services.note_version(channel.writer.get_extra_info("peername")[0], None)
                await self._services.serve_borrower(channel, certificate)

    def _trusted(self) -> tuple[bytes, ...]:
        return self._identity.certificate, *self._services.borrowers()

    async def _secure(self, connection: socket.socket, trusted: tuple[bytes, ...]) -> Channel:
        reader = asyncio.StreamReader()
        transport, protocol = await self._loop.connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(reader),
            connection,
            ssl=self._identity.server_context(trusted),
            ssl_handshake_timeout=HANDSHAKE_DEADLINE_S,
            ssl_shutdown_timeout=HANDSHAKE_DEADLINE_S,
        )
        writer = asyncio.StreamWriter(transport, protocol, reader, self._loop)
        return _CallerChannel(reader, writer, MAX_FRAME if trusted else MAX_STRANGER_FRAME)

    async def _start_bulk(self, connection: socket.socket) -> None:
        """Gives the connection a thread, which relays sooner than the event loop would. Waits for TLS."""
        context = self._identity.server_context(self._trusted())
        secure = context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        secure.settimeout(HANDSHAKE_DEADLINE_S)
        link, secured = SocketChannel(secure), asyncio.Event()

        def serve() -> None:
            with contextlib.suppress(OSError, PacktrainError), contextlib.closing(link):
                try:
                    secure.do_handshake()
                finally:
                    call_from_thread(self._loop, secured.set)
                self._serve_bulk(link, secure)

        start_thread(serve)
        try:
            await secured.wait()
        except asyncio.CancelledError:
            link.interrupt()
            raise

    def _serve_bulk(self, link: SocketChannel, secure: ssl.SSLSocket) -> None:
        certificate = secure.getpeercert(binary_form=True) or b""
        try:
            with self._limits.paired(certificate):
                self._services.serve_bulk(link, certificate)
        except TooManyConnectionsError as error:
            link.send(Failure.of(error))


async def _converse(channel: Channel, service: Callable[[Channel], Awaitable[None]]) -> None:
    try:
        await service(channel)
    except PacktrainError as error:
        channel.send(Failure.of(error))
    finally:
        channel.close()
