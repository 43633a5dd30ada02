"""The home folder's disk is really full."""

import os
import subprocess
import sys

import pytest

from tests.support.random_models import write_random_model
from tests.support.small_disk import SmallDisk

WINDOW = """
from PySide6.QtWidgets import QApplication
from tests.ui.driving import open_window, until

application = QApplication([])
with open_window() as user:
    print(until(lambda: user.state.problem))
    until(lambda: user.state.is_ready and not user.state.is_opening_chat)
"""


@pytest.fixture
def disk():
    with SmallDisk() as disk:
        yield disk


@pytest.fixture
def desk(disk, computer):
    desk = computer("desk", prefix=disk.prefix)
    disk.take_over(desk.home.root)
    return desk


@pytest.fixture
def model(tmp_path):
    return write_random_model(tmp_path / "mule.gguf")


def says_only_that_it_is_full(text):
    return (
        "is full" in text and "free some space" in text and "Traceback" not in text and "afresh" not in text
    )


def test_unpairing_cuts_a_computer_off_and_it_stays_off(disk, desk, computer, model):
    laptop = computer("laptop")
    desk.lend_to(laptop)
    disk.fill()
    assert desk.run("unpair", "laptop").one("unpaired")["name"] == "laptop"
    desk.sharing.stop()
    disk.fill()
    desk.share("--port", desk.port)
    assert says_only_that_it_is_full(desk.sharing.one("disk_full")["message"])
    assert "pair" in laptop.refused("chat", model, "--run-on", "desk", "--prompt", "Hi")
    assert (desk.sharing.stop(), desk.sharing.stderr) == (0, "")


def test_unpairing_says_so_when_it_cannot_be_written(disk, desk, computer):
    desk.lend_to(computer("laptop"))
    (disk.root / "reserve").unlink()
    disk.fill()
    problem = desk.refused("unpair", "laptop")
    assert "laptop is still paired" in problem and says_only_that_it_is_full(problem)
    desk.sharing.stop()
    disk.fill()
    assert says_only_that_it_is_full(desk.refused("share", "--port", 0))
    disk.make_room()
    desk.run("unpair", "laptop")


def test_a_chat_goes_on(disk, desk, model):
    disk.fill()
    chat = desk.chat(model, tokens=4)
    assert (chat.one("done")["tokens"], chat.stderr) == (4, "")
    assert says_only_that_it_is_full(chat.one("disk_full")["message"])


def test_a_first_start(disk, desk):
    for each in disk.root.iterdir():
        each.unlink()
    disk.fill()
    assert says_only_that_it_is_full(desk.refused("status"))


def test_the_window_opens_and_says_so(disk, desk):
    disk.fill()
    environment = os.environ | {"PACKTRAIN_HOME": str(desk.home.root)}
    window = subprocess.run(
        [*disk.prefix, sys.executable, "-c", WINDOW],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert says_only_that_it_is_full(window.stdout + window.stderr)
