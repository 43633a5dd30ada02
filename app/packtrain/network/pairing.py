"""Both sides of the pairing exchange: SPAKE2 over the code, bound to both certificates, then confirmed."""

import hmac
import re
import secrets
import time

from packtrain.errors import PacktrainError, ProtocolError
from packtrain.network.identity import Identity, fingerprint, is_certificate
from packtrain.network.links import Link
from packtrain.processes.channel import Channel
from packtrain.protocol.gate import PairAnswer, PairBegin, Pairing, PairProof

CODE_DIGITS = 6
EXCHANGE_DEADLINE_S = 10.0
TRUST_NOTE = "A paired computer can run programs on this one. Give the code only to someone you trust fully."

_BORROWER, _SHARER = b"borrower", b"sharer"


def new_code() -> str:
    return f"{secrets.randbelow(10**CODE_DIGITS):0{CODE_DIGITS}}"


def minutes_left(pairing: Pairing) -> int:
    return max(1, round((pairing.closes_at - time.time()) / 60))


def parse_code(text: str) -> str:
    """Takes digits of any script, with spaces, dots or dashes between them."""
    digits = re.sub(r"[\s.\-\u2010-\u2015]", "", text)
    if len(digits) != CODE_DIGITS or not digits.isdecimal():
        raise PacktrainError("A pairing code has six digits", "type the one shown on the sharing computer")
    return f"{int(digits):0{CODE_DIGITS}}"


class KeyExchange:
    """One side of SPAKE2. Someone in the middle must show another certificate, so gets another key."""

    def __init__(self, side: bytes, code: str, borrower: bytes, sharer: bytes) -> None:
        from spake2 import SPAKE2_A, SPAKE2_B

        algorithm = SPAKE2_A if side == _BORROWER else SPAKE2_B
        self._spake = algorithm(code.encode(), fingerprint(borrower).encode(), fingerprint(sharer).encode())
        self.message: bytes = self._spake.start()

    def finish(self, theirs: bytes) -> None:
        try:
            self._key: bytes = self._spake.finish(theirs)
        except Exception as error:  # spake2 raises several unrelated types for a malformed message
            raise ProtocolError("malformed pairing message") from error

    def proof(self, side: bytes) -> PairProof:
        return PairProof(hmac.digest(self._key, b"packtrain pairing " + side, "sha256"))

    def check(self, side: bytes, theirs: PairProof) -> None:
        if not hmac.compare_digest(self.proof(side).proof, theirs.proof):
            raise PacktrainError(
                "That code is wrong", "check the six digits on the sharing computer and try again"
            )


async def ask_to_pair(link: Link, identity: Identity, name: str, code: str, mutual: bool) -> None:
    """The borrower's side. Returns once the other has proved that it knows the code."""
    exchange = KeyExchange(_BORROWER, code, identity.certificate, link.certificate)
    link.channel.send(PairBegin(name, identity.certificate, exchange.message, mutual))
    exchange.finish((await link.channel.receive(PairAnswer)).exchange)
    link.channel.send(exchange.proof(_BORROWER))
    exchange.check(_SHARER, await link.channel.receive(PairProof))


async def answer_pairing(channel: Channel, identity: Identity, begin: PairBegin, code: str) -> PairProof:
    """Checks the borrower's proof. Returns ours, to be sent once the pairing is stored."""
    if not is_certificate(begin.certificate):
        raise ProtocolError("malformed certificate")
    exchange = KeyExchange(_SHARER, code, begin.certificate, identity.certificate)
    exchange.finish(begin.exchange)
    channel.send(PairAnswer(exchange.message))
    exchange.check(_BORROWER, await channel.receive(PairProof))
    return exchange.proof(_SHARER)
