import contextlib

import pytest

from packtrain.errors import PacktrainError
from packtrain.sharing.access.pairing_window import PairingWindow
from tests.support.waiting import eventually


def opened(**options):
    window = PairingWindow(lambda: None, **options)
    window.open()
    return window


def abandon_attempt(window):
    with contextlib.suppress(ConnectionError), window.attempt():
        raise ConnectionError


async def test_it_starts_closed():
    with pytest.raises(PacktrainError, match="closed"), PairingWindow(lambda: None).attempt():
        pass


async def test_five_attempts_begun_close_it_until_it_is_reopened():
    window = opened()
    for _ in range(5):
        assert window.state.code
        abandon_attempt(window)
    assert window.state.code is None
    with pytest.raises(PacktrainError, match="closed"):
        abandon_attempt(window)
    window.open()
    with window.attempt() as code:
        assert code == window.state.code


async def test_it_takes_one_attempt_at_a_time():
    window = opened()
    with window.attempt(), pytest.raises(PacktrainError, match="Another computer"):
        abandon_attempt(window)


async def test_closing_it_voids_the_attempt_under_way():
    window = opened()
    with pytest.raises(PacktrainError, match="closed"), window.attempt():
        window.close()


async def test_it_expires():
    window = opened(open_s=0.05)
    await eventually(lambda: not window.state.code)
    assert "expired" in window.state.outcome
