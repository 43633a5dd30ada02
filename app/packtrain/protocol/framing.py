"""Messages on any byte stream: four bytes of length, then MessagePack tagged with the class name."""

import functools
import struct
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import msgspec
from typing_extensions import TypeForm

from packtrain.errors import Command, FaultError, PacktrainError, Problem, ProtocolError, UnderestimateError
from packtrain.planning.values.computers import Size
from packtrain.units import KB, MB

LENGTH = struct.Struct("<I")
MAX_FRAME = 32 * MB
MAX_STRANGER_FRAME = 4 * KB
MAX_TEXT_LENGTH = 1000
MAX_LOST = 16


class Message(msgspec.Struct, frozen=True, tag=True):
    """The base of all that processes and computers send each other."""


class Failure(Message, frozen=True):
    """An error, which may come in place of any message. Decoding raises it as a PacktrainError."""

    problem: Problem
    lost: tuple[str, ...] = ()
    excess: Annotated[dict[str, Size], msgspec.Meta(max_length=MAX_LOST)] = {}

    @classmethod
    def of(cls, error: PacktrainError) -> "Failure":
        excess = error.excess if isinstance(error, UnderestimateError) else {}
        return cls(error.problem, error.lost, excess)

    def error(self) -> PacktrainError:
        problem, lost = sanitised_problem(self.problem), tuple(map(sanitised_text, self.lost[:MAX_LOST]))
        if problem.kind == "refusal":
            return PacktrainError(problem, lost=lost)
        if problem.kind == "underestimate":
            return UnderestimateError(problem, self.excess)
        return FaultError(problem, lost=lost, kind=problem.kind)


class Progress(Message, frozen=True):
    """How far a step of some work has got."""

    step: str
    fraction: Annotated[float, msgspec.Meta(ge=0, le=1)]


OnProgress = Callable[[Progress], object]
M = TypeVar("M", bound=Message)


def sanitised_text(text: str) -> str:
    """One short, printable line of what another computer said."""
    line = " ".join(text[: 2 * MAX_TEXT_LENGTH].split())
    return "".join(filter(str.isprintable, line))[:MAX_TEXT_LENGTH]


def sanitised_problem(problem: Problem) -> Problem:
    """The same for each part of a problem. No command takes more than two names."""
    if isinstance(remedy := problem.remedy, Command):
        remedy = Command(remedy.name, tuple(map(sanitised_text, remedy.arguments[:2])))
    else:
        remedy = sanitised_text(remedy)
    clean = Problem(sanitised_text(problem.cause), remedy, problem.kind, sanitised_text(problem.detail))
    return (
        clean if len(str(clean)) <= MAX_TEXT_LENGTH else Problem(sanitised_text(str(clean)), kind=clean.kind)
    )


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
        raise message.error()
    return message


@functools.cache
def _decoder(expected: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(expected | Failure)
