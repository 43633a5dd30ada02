import stat

import pytest

from packtrain.errors import PacktrainError
from packtrain.network.identity import Identity
from packtrain.network.pairing import KeyExchange, parse_code


@pytest.mark.parametrize("text", ["012345", " 012 345\n", "012-345", "\u0660\u0661\u0662\u0663\u0664\u0665"])
def test_a_code_is_read_as_typed(text):
    assert parse_code(text) == "012345"


@pytest.mark.parametrize("text", ["", "12345", "1234567", "12345x"])
def test_what_is_not_six_digits_is_refused(text):
    with pytest.raises(PacktrainError, match="six digits"):
        parse_code(text)


def confirm(borrower_view, sharer_view):
    borrower, sharer = KeyExchange(b"borrower", *borrower_view), KeyExchange(b"sharer", *sharer_view)
    borrower.finish(sharer.message)
    sharer.finish(borrower.message)
    sharer.check(b"borrower", borrower.proof(b"borrower"))
    borrower.check(b"sharer", sharer.proof(b"sharer"))


@pytest.mark.parametrize(
    "other_view",
    [("111112", b"laptop", b"desk"), ("111111", b"middle", b"desk"), ("111111", b"laptop", b"middle")],
)
def test_the_key_is_bound_to_the_code_and_to_both_certificates(other_view):
    view = ("111111", b"laptop", b"desk")
    confirm(view, view)
    with pytest.raises(PacktrainError, match="code is wrong"):
        confirm(view, other_view)


def test_an_identity_is_kept_and_only_its_owner_can_read_it(home):
    assert Identity.open(home.identity).certificate == Identity.open(home.identity).certificate
    assert stat.S_IMODE(home.identity.stat().st_mode) == 0o600
    assert stat.S_IMODE(home.root.stat().st_mode) == 0o700


def test_a_damaged_identity_is_reported_and_left_alone(home):
    home.identity.write_text("junk")
    with pytest.raises(PacktrainError, match="is damaged"):
        Identity.open(home.identity)
    assert home.identity.read_text() == "junk"
