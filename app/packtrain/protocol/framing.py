"""Messages on any byte stream: four bytes of length, then MessagePack tagged with the class name."""

import functools
import struct
from typing import Annotated, Any, TypeVar, cast

import msgspec
from typing_extensions import TypeForm

from packtrain.errors import (
    FaultError,
    IdleError,
    PacktrainError,
    ProtocolError,
    StallError,
    UnderestimateError,
)
from packtrain.planning.values import Size
from packtrain.units import KB, MB

LENGTH = struct.Struct("<I")
MAX_FRAME = 32 * MB
MAX_STRANGER_FRAME = 4 * KB
MAX_TEXT_LENGTH = 1000
MAX_LOST = 16


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Failure(Message, frozen=True):
    """May come in place of any message. Decoding raises it as a PacktrainError."""

    message: str
    lost: tuple[str, ...] = ()
    is_fault: bool = False
    is_stall: bool = False
    excess: Annotated[dict[str, Size], msgspec.Meta(max_length=MAX_LOST)] = {}
    is_idle: bool = False

    @classmethod
    def of(cls, error: PacktrainError) -> "Failure":
        excess = error.excess if isinstance(error, UnderestimateError) else {}
        return cls(
            str(error),
            error.lost,
            isinstance(error, FaultError),
            isinstance(error, StallError),
            excess,
            isinstance(error, IdleError),
        )


class Progress(Message, frozen=True):
    step: str
    fraction: Annotated[float, msgspec.Meta(ge=0, le=1)]


M = TypeVar("M", bound=Message)


def plain_text(text: str) -> str:
    """One short, printable line of what another computer said."""
    line = " ".join(text[: 2 * MAX_TEXT_LENGTH].split())
    return "".join(filter(str.isprintable, line))[:MAX_TEXT_LENGTH]


def encode(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def body_length(header: bytes, limit: int) -> int:
    length: int = LENGTH.unpack(header)[0]
    if length > limit:
        raise ProtocolError(f"a message of {length} bytes is over the limit of {limit}")
    return length


def decode(body: bytes, expected: TypeForm[M]) -> M:
    try:
        message: M | Failure = _decoder(cast(Any, expected)).decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"unreadable message: {error}") from error
    if isinstance(message, Failure):
        if message.excess:
            raise UnderestimateError(plain_text(message.message), message.excess)
        kind = StallError if message.is_stall else FaultError if message.is_fault else PacktrainError
        kind = IdleError if message.is_idle else kind
        raise kind(plain_text(message.message), tuple(map(plain_text, message.lost[:MAX_LOST])))
    return message


@functools.cache
def _decoder(expected: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(expected | Failure)
