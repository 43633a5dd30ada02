"""What a watching node lists as its network changes, in namespaces. Run with -s to see the times."""

import contextlib
import shutil
import signal
import time

import pytest

from tests.faults import laptop as watching
from tests.faults.counting_model import write_counting_model
from tests.faults.rig import role_of, signal_all
from tests.support.computers import Computer
from tests.support.lab import INTERFACE, LINKS, SECOND_INTERFACE, Lab, can_make_namespaces
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="network namespaces need Linux and root")

APPEARS_S, OFFLINE_S = 2, 10
# Still far short of the time after which mDNS would forget by itself.
BUSY_MACHINE_S = 25


class Network:
    def __init__(self, stack, folder):
        self.lab = stack.enter_context(Lab())
        self._stack, self._folder = stack, folder

    def computer(self, name, link=None, folder=None, **environment):
        host = self.lab.host(link)
        host.environment |= environment
        computer = self._stack.enter_context(
            Computer(name, self._folder / (folder or name), **host.computer_options)
        )
        computer.on = host
        return computer

    def watch(self, computer):
        """Returns a function that gives the node's list of computers now, by name."""
        options = computer.on.computer_options | {"program": watching.PROGRAM}
        node = self._stack.enter_context(Computer(computer.name, computer.home.root, **options)).start()
        node.next("computers")
        return lambda: {each["name"]: each for each in node.all("computers")[-1]["computers"]}


@pytest.fixture
def network(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Network(stack, tmp_path)


def within(seconds, what, condition):
    started = time.monotonic()
    wait_until(condition, seconds + BUSY_MACHINE_S)
    print(f"{what}: {time.monotonic() - started:.2f} s")


def hosts_of(listed, name):
    return [host for host, _ in listed().get(name, {"addresses": []})["addresses"]]


def findings(computer):
    doctor = computer.start("doctor")
    is_fine = doctor.finish() == 0
    assert is_fine == all(each["is_fine"] for each in doctor.all("finding"))
    return {each["subject"]: each for each in doctor.all("finding")}


def test_computers_appear_soon_and_show_as_gone_without_a_goodbye(network):
    laptop, desk, attic = map(network.computer, ("laptop", "desk", "attic"))
    desk.share("--pair")
    listed = network.watch(laptop)
    within(APPEARS_S, "found on opening", lambda: "desk" in listed())
    attic.start("share", "--device", "CPU")
    within(APPEARS_S, "appeared after the share command", lambda: "attic" in listed())
    laptop.run("pair", desk.address, desk.code)
    wait_until(lambda: listed()["desk"]["devices"])

    for each in (desk, attic):
        signal_all(each.on.processes(), signal.SIGSTOP)
    within(OFFLINE_S, "offline", lambda: "attic" not in listed() and not listed()["desk"]["devices"])
    assert "desk cannot be reached" in listed()["desk"]["problem"]

    for each in (desk, attic):
        signal_all(each.on.processes(), signal.SIGCONT)
    within(OFFLINE_S, "back", lambda: "attic" in listed() and listed()["desk"]["devices"])

    laptop.on.link_down()
    within(OFFLINE_S, "own link down", lambda: "this computer has no network" in listed()["desk"]["problem"])


def test_a_copied_home_folder_is_named_everywhere_and_gets_a_new_identity(network, tmp_path):
    laptop, desk = map(network.computer, ("laptop", "desk"))
    desk.lend_to(laptop)
    shutil.copytree(desk.home.root, tmp_path / "attic")
    attic = network.computer("attic").share()
    listed = network.watch(laptop)
    for one, other in ((desk, attic), (attic, desk)):
        wait_until(lambda one=one: one.sharing.all("copied"), BUSY_MACHINE_S)
        assert one.sharing.one("copied")["address"] == other.address
    assert "home folder" in findings(attic)["Sharing"]["text"]
    assert "Two computers answer as desk" in wait_until(lambda: listed().get("desk", {}).get("warning"))
    assert not findings(laptop)["desk"]["is_fine"]

    assert "with laptop" in attic.refused("new-identity")
    attic.run("new-identity", "--yes")
    assert attic.sharing.finish() == 0
    attic.share()
    wait_until(lambda: listed().get("attic", {}).get("can_pair") and not listed()["desk"]["warning"])
    assert listed()["desk"]["devices"] and hosts_of(listed, "desk")[0] == desk.on.address


def test_late_interfaces_a_new_address_and_a_new_name_are_followed(network):
    laptop, desk = map(network.computer, ("laptop", "desk"))
    for each in (laptop, desk):
        each.on.link_down()
    desk.share("--pair")
    listed = network.watch(laptop)
    for each in (laptop, desk):
        each.on.link_up()
    within(OFFLINE_S, "interfaces came up", lambda: hosts_of(listed, "desk") == [desk.on.address])

    desk.on.change_address()
    within(OFFLINE_S, "new address", lambda: hosts_of(listed, "desk") == [desk.on.address])
    laptop.run("pair", f"{desk.on.address}:{desk.port}", desk.code)

    desk.sharing.stop()
    desk.on.change_address()
    desk.share("--name", "study")
    within(OFFLINE_S, "new name", lambda: list(listed()) == ["study"] and listed()["study"]["devices"])
    assert listed()["study"]["lends"] and hosts_of(listed, "study")[0] == desk.on.address


def test_two_computers_of_one_name_are_told_apart(network):
    laptop = network.computer("laptop")
    twins = [network.computer("desk", folder=f"twin-{number}").share("--pair") for number in (1, 2)]
    refusal = laptop.refused("pair", "desk", twins[0].code)
    assert "Several computers are named desk" in refusal and all(each.address in refusal for each in twins)
    assert [laptop.run("pair", each.address, each.code).one("paired")["name"] for each in twins] == [
        "desk",
        "desk-2",
    ]
    listed = network.watch(laptop)
    wait_until(lambda: [bool(each["devices"]) for each in listed().values()] == [True, True])
    assert [hosts_of(listed, name) for name in ("desk", "desk-2")] == [[each.host] for each in twins]


def test_the_faster_of_two_routes_is_used_and_only_the_gate_listens_on_them(network, tmp_path):
    both = {"PACKTRAIN_INTERFACES": f"{INTERFACE},{SECOND_INTERFACE}"}
    laptop, desk = network.computer("laptop", LINKS["weak-wifi"], **both), network.computer("desk", **both)
    network.lab.cable(laptop.on, desk.on)
    # Pairing goes by Wi-Fi, so that is the address that it remembers.
    desk.lend_to(laptop)
    laptop.run("devices")
    model, before = write_counting_model(tmp_path / "counting.gguf"), laptop.on.traffic()
    laptop.start("chat", model, "--split", "desk=1", "--run-on", "local").next("loaded")
    assert (laptop.on.traffic() - before).sent < model.stat().st_size / 50

    listeners = {
        (role_of(process), address == "127.0.0.1")
        for host in (laptop.on, desk.on)
        for process, address in host.listeners()
    }
    assert listeners == {("gate", False), ("gate", True), ("worker", True), ("runner", True)}


def test_with_multicast_blocked_doctor_explains_and_an_address_works(network):
    laptop, desk = map(network.computer, ("laptop", "desk"))
    network.lab.block_multicast()
    desk.share("--pair")
    found = findings(laptop)
    assert found["CPU"]["is_fine"] and "computes correctly" in found["CPU"]["text"]
    assert "multicast is blocked" in found["Other computers"]["text"]

    laptop.run("pair", desk.address, desk.code)
    found = findings(laptop)["desk"]
    assert found["is_fine"] and "Offers CPU" in found["text"] and "not heard by mDNS" in found["text"]
