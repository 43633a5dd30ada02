"""Real gates and commands on a private message bus, where the test plays the desktop's power manager."""

import shutil
import subprocess

import pytest

from packtrain.node.events import LoadProgress, Text
from packtrain.system import awake
from tests.support.nodes import greedy, load
from tests.support.random_models import write_random_model

pytestmark = pytest.mark.skipif(not shutil.which("dbus-daemon"), reason="needs D-Bus")


@pytest.fixture
def bus(tmp_path, monkeypatch):
    from jeepney import message_bus
    from jeepney.io.blocking import open_dbus_connection

    configuration = tmp_path / "bus.xml"
    configuration.write_text(
        """<busconfig><listen>unix:tmpdir=/tmp</listen><policy context="default">
        <allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""
    )
    command = ["dbus-daemon", f"--config-file={configuration}", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", daemon.stdout.readline().strip())
            with open_dbus_connection() as bus:
                bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.PowerManagement"))
                yield bus
        finally:
            daemon.terminate()


def next_call(bus):
    from jeepney import HeaderFields, MessageType

    while (message := bus.receive(timeout=60)).header.message_type != MessageType.method_call:
        pass
    return message.header.fields[HeaderFields.member], message


def test_a_computer_stays_awake_only_while_it_is_lent_even_if_the_power_manager_fails(
    bus, computer, tmp_path
):
    from jeepney import new_error, new_method_return

    laptop, model = (
        computer("laptop", environment={"DBUS_SESSION_BUS_ADDRESS": "unix:path=/no/bus"}),
        write_random_model(tmp_path / "mule.gguf"),
    )
    computer("desk").lend_to(laptop)
    for cookie in (7, 8):
        chat = laptop.start("chat", model, "--split", "desk=1", "--run-on", "local")
        name, call = next_call(bus)
        assert name == "Inhibit"
        bus.send(new_method_return(call, "u", (cookie,)))
        chat.stop()
        name, call = next_call(bus)
        assert (name, call.body) == ("UnInhibit", (cookie,))
        bus.send(new_error(call, "org.freedesktop.DBus.Error.Failed"))


def test_a_computer_stays_awake_during_its_own_download(bus, computer, hub):
    from jeepney import new_method_return

    hub.stall_at = hub.mule.stat().st_size - 100
    getting = computer("laptop").start("models", "get", "ada/Mule-GGUF")
    name, call = next_call(bus)
    assert name == "Inhibit"
    bus.send(new_method_return(call, "u", (7,)))
    hub.released.set()
    assert getting.finish() == 0


async def test_a_load_and_a_reply_ask_to_stay_awake_and_an_idle_model_does_not(node, tmp_path):
    asking = set()
    node.on_event = lambda event: awake._jobs and asking.add(type(event))
    await load(node, write_random_model(tmp_path / "mule.gguf"))
    await node.chat.send("Hello", greedy(2))
    assert asking >= {LoadProgress, Text} and not awake._jobs
