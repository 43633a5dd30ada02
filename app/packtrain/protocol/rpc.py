"""llama.cpp's RPC framing. A request is a command, a length and a body; a reply is a length and a body."""

import struct
from enum import IntEnum

from packtrain.errors import ProtocolError
from packtrain.units import MB, TB

REQUEST = struct.Struct("<BQ")
REPLY = struct.Struct("<Q")
ALLOC_REQUEST = struct.Struct("<IQ")  # device, size
ALLOC_REPLY = struct.Struct("<QQ")  # handle, size
MEMORY_REPLY = struct.Struct("<QQ")  # free, total
HANDLE = struct.Struct("<Q")

TENSOR_BYTES = 296
TRANSPORT_OFFER_BYTES = 24
MAX_GRAPH_BYTES = 256 * MB

WRITE_START = struct.Struct(f"<{TENSOR_BYTES}sBQ")  # SET_TENSOR before its data: tensor, cache flag, offset
READ = struct.Struct(f"<{TENSOR_BYTES}sQQ")  # GET_TENSOR: tensor, offset, size
TICKET = struct.Struct(f"<Q{TENSOR_BYTES}sQQ")  # its number, then as READ

_BUFFER = slice(12, 20)
_SHAPE = struct.Struct("<8xI8x8I")  # type, then elements and strides in four dimensions
_NAME = slice(228, 292)
_VALUE_BYTES = {0: 4, 1: 2, 26: 4, 27: 8, 30: 2}  # F32, F16, I32, I64, BF16


class RpcCommand(IntEnum):
    """The commands that Packtrain uses.

    Left out: COMM_*, which open other ports, and those for tensor parallelism and the server's own cache.
    """

    ALLOC_BUFFER = 0
    GET_ALIGNMENT = 1
    GET_MAX_SIZE = 2
    BUFFER_GET_BASE = 3
    FREE_BUFFER = 4
    BUFFER_CLEAR = 5
    SET_TENSOR = 6
    GET_TENSOR = 8
    COPY_TENSOR = 9
    GRAPH_COMPUTE = 10
    GET_DEVICE_MEMORY = 11
    INIT_TENSOR = 12
    GET_ALLOC_SIZE = 13
    HELLO = 14
    DEVICE_COUNT = 15
    GRAPH_RECOMPUTE = 16
    MEMSET_TENSOR = 17
    SET_TENSOR_2D = 18
    GET_TENSOR_2D = 19
    # Tickets, which go only from a runner's engine to its near ends: packaging/engine/tickets.h.
    FETCH = 128
    DELIVER = 129
    MARK = 130


def _exactly(size: int) -> range:
    return range(size, size + 1)


BODY_SIZES = {
    RpcCommand.ALLOC_BUFFER: _exactly(ALLOC_REQUEST.size),
    RpcCommand.GET_ALIGNMENT: _exactly(4),
    RpcCommand.GET_MAX_SIZE: _exactly(4),
    RpcCommand.BUFFER_GET_BASE: _exactly(HANDLE.size),
    RpcCommand.FREE_BUFFER: _exactly(HANDLE.size),
    RpcCommand.BUFFER_CLEAR: _exactly(HANDLE.size + 1),
    RpcCommand.SET_TENSOR: range(WRITE_START.size, TB),
    RpcCommand.GET_TENSOR: _exactly(READ.size),
    RpcCommand.COPY_TENSOR: _exactly(2 * TENSOR_BYTES),
    RpcCommand.GRAPH_COMPUTE: range(20, MAX_GRAPH_BYTES),
    RpcCommand.GET_DEVICE_MEMORY: _exactly(4),
    RpcCommand.INIT_TENSOR: _exactly(TENSOR_BYTES),
    RpcCommand.GET_ALLOC_SIZE: _exactly(4 + 11 * TENSOR_BYTES),
    RpcCommand.HELLO: _exactly(TRANSPORT_OFFER_BYTES),
    RpcCommand.DEVICE_COUNT: _exactly(0),
    RpcCommand.GRAPH_RECOMPUTE: _exactly(12),
    RpcCommand.MEMSET_TENSOR: _exactly(TENSOR_BYTES + 17),
    RpcCommand.SET_TENSOR_2D: range(TENSOR_BYTES + 32, TB),
    RpcCommand.GET_TENSOR_2D: _exactly(TENSOR_BYTES + 32),
}

ANSWERED = frozenset(
    {
        RpcCommand.ALLOC_BUFFER,
        RpcCommand.GET_ALIGNMENT,
        RpcCommand.GET_MAX_SIZE,
        RpcCommand.BUFFER_GET_BASE,
        RpcCommand.GET_TENSOR,
        RpcCommand.COPY_TENSOR,
        RpcCommand.GET_DEVICE_MEMORY,
        RpcCommand.GET_ALLOC_SIZE,
        RpcCommand.HELLO,
        RpcCommand.DEVICE_COUNT,
        RpcCommand.GET_TENSOR_2D,
    }
)
TICKETS = (RpcCommand.FETCH, RpcCommand.DELIVER, RpcCommand.MARK)
STARTS_WORK = frozenset({RpcCommand.GRAPH_COMPUTE, RpcCommand.GRAPH_RECOMPUTE})

# An empty offer keeps the link on TCP. The engine's own HELLO could move it to RDMA, around the tunnel.
STOCK_HELLO = REQUEST.pack(RpcCommand.HELLO, TRANSPORT_OFFER_BYTES) + bytes(TRANSPORT_OFFER_BYTES)

_BY_NUMBER = {command.value: (command, sizes) for command, sizes in BODY_SIZES.items()}


def parse_request(header: bytes, *, with_tickets: bool = False) -> tuple[RpcCommand, int]:
    number, size = REQUEST.unpack(header)
    if with_tickets and number in TICKETS and size == TICKET.size:
        return RpcCommand(number), size
    if number not in _BY_NUMBER:
        raise ProtocolError(f"RPC command {number} is not allowed")
    command, sizes = _BY_NUMBER[number]
    if size not in sizes:
        raise ProtocolError(f"{command.name} cannot be {size} bytes long")
    return command, size


def request(command: RpcCommand, body: bytes) -> bytes:
    return REQUEST.pack(command, len(body)) + body


def tensor_name(tensor: bytes) -> bytes:
    return tensor[_NAME].partition(b"\0")[0]


def buffer_of(tensor: bytes) -> bytes:
    return tensor[_BUFFER]


def unquantised_tensor_size(tensor: bytes) -> int | None:
    """The bytes that it spans, unless it is quantised."""
    kind, *shape = _SHAPE.unpack_from(tensor)
    counts, strides = shape[:4], shape[4:]
    if kind not in _VALUE_BYTES:
        return None
    span: int = sum((count - 1) * stride for count, stride in zip(counts, strides, strict=True))
    return _VALUE_BYTES[kind] + span if all(counts) else 0


def reply(body: bytes) -> bytes:
    return REPLY.pack(len(body)) + body
