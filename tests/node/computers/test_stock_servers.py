"""Stock rpc-servers in plans and in recovery."""

import asyncio
from contextlib import closing

import pytest

from packtrain.errors import PacktrainError
from packtrain.network.discovery import announced_as_server
from packtrain.network.stock.link import StockLink
from packtrain.node.computers import stock_server as server_module
from packtrain.node.events import OriginalPlanAvailable, Recovering, Text
from packtrain.node.loading.model_state import Waiting
from packtrain.planning.advice import warnings
from packtrain.planning.values.computers import LinkProfile
from packtrain.planning.values.plan import Placement, Rule
from packtrain.protocol import rpc
from packtrain.protocol.rpc import RpcCommand
from tests.faults.counting_model import counted, write_counting_model
from tests.support.nodes import STORY, borrow, events_of, greedy, last_reply, load, recorded_node
from tests.support.random_models import write_random_model
from tests.support.speeds import FAST
from tests.support.stock_servers import EngineServer, ScriptedServer
from tests.support.waiting import eventually

TOKENS = 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "counting.gguf"
    write_counting_model(path)
    return path


@pytest.fixture
def server(home):
    with closing(EngineServer(devices=2)) as server:
        yield server.known_to(home)


def listed(node, name):
    return next((each for each in node.pool.computers() if each.name == name), None)


def kill_during_a_reply(node, server):
    """The reply has no length of its own, so it cannot end before the loss does its harm."""
    reply = asyncio.create_task(node.chat.send(STORY, greedy()))

    def on_event(event):
        if isinstance(event, Text):
            node.on_event = lambda event: None
            server.kill()

    node.on_event = on_event
    return reply


async def check_that_it_goes_on(node, reply):
    await eventually(lambda: events_of(node, Recovering), 60)
    before = len(events_of(node, Text))
    await eventually(lambda: len(events_of(node, Text)) > before + TOKENS, 60)
    await node.chat.stop()
    await reply
    assert last_reply(node).tokens[: before + TOKENS] == counted(before + TOKENS)


async def test_an_announced_server_is_not_contacted_until_it_is_picked(node, home, model):
    with closing(ScriptedServer()) as server:
        async with announced_as_server(["127.0.0.1"], server.address.port, "<b>desk/0\n"):
            await node.watch()
            heard = await eventually(lambda: listed(node, server.name))
            assert (heard.announced_as, heard.lends, heard.can_pair) == ("<b>desk-0", False, False)
            await node.manager.take_snapshot(
                await node.models.open(str(model), None), Placement(), everyone=True
            )
            await asyncio.gather(node.examine(), node.pool.refresh_servers())
            assert server.connections == 0

            await node.pool.add_server(server.name)
            assert [each.id for each in listed(node, server.name).devices] == [f"{server.name}/0"]
            assert server.connections == 1

        async with recorded_node(home) as later:
            assert listed(later, server.name).lends
            await later.manager.remove_server(server.name)
        await node.manager.plan(str(model), Placement())
        assert server.connections == 1


async def test_a_server_that_cannot_be_used_is_not_remembered(node):
    with closing(ScriptedServer(lambda command, body: None)) as server, pytest.raises(PacktrainError):
        await node.pool.add_server(server.name)
    assert not node.pool.servers.added()


async def test_a_split_and_a_rule_land_there_and_the_held_server_is_still_planned_with(node, server, model):
    await node.pool.add_server(server.name)
    second = f"{server.name}/1"
    loaded = await load(node, model, f"local/CPU=1,{second}=1", rules=(Rule(r"blk\.0\.ffn", server.device),))
    placed = {each.id: each for each in loaded.placed}
    assert placed[second].layers == (2, 3)
    assert placed[server.device].memory.weights > 0
    assert loaded.transfers[0].bytes == pytest.approx(loaded.plan.cost.transfer_bytes, rel=0.01)

    # It has no store, so the next load is priced in full too.
    again = await load(node, model, f"{server.device}=1")
    assert again.transfers[0].bytes == pytest.approx(again.plan.cost.transfer_bytes, rel=0.01)
    # The engine asks once for the size of each new shape of tensor.
    await node.chat.send(STORY, greedy(2))
    done = await node.chat.send(STORY, greedy(20))
    assert done.round_trips == done.tokens - 1

    await node.manager.remove_server(server.name)
    assert not node.manager.active


async def test_the_planner_picks_a_fast_server_by_itself(node, home, server, tmp_path):
    model = write_random_model(tmp_path / "wide.gguf", layers=8, width=1024, feed_forward=4096)
    server.known_to(home, FAST)
    snapshot = await node.manager.take_snapshot(
        await node.models.open(str(model), None), Placement(servers=(server.name,))
    )
    # The measured link is as slow as this machine is busy.
    local, *others = snapshot.sites
    local.links[server.name] = LinkProfile(1e-4, 1e9)
    assert snapshot.plan(Placement()).layout.servers == (server.name,)
    assert "unencrypted" in warnings(snapshot.plan(Placement()))[0]
    with pytest.raises(PacktrainError, match="can only hold layers"):
        snapshot.plan(Placement(run_on=others[0].name))


async def test_a_reply_goes_on_here_when_the_server_is_killed(node, server, model):
    await load(node, model, f"local/CPU=1,{server.device}=1", servers=(server.name,))
    await check_that_it_goes_on(node, kill_during_a_reply(node, server))
    assert events_of(node, Recovering)[0].lost == (server.device,)
    assert not node.manager.active.plan.layout.servers

    server.start()
    await eventually(lambda: events_of(node, OriginalPlanAvailable), 60)


async def test_a_reply_waits_for_its_only_server_and_an_idle_loss_is_noticed(node, server, model):
    await node.pool.add_server(server.name)
    await load(node, model, f"{server.device}=1")
    reply = kill_during_a_reply(node, server)
    await eventually(lambda: events_of(node, Waiting), 60)
    server.start()
    await check_that_it_goes_on(node, reply)
    assert node.manager.active.plan.layout.servers == (server.name,)

    server.kill()
    await eventually(lambda: not node.manager.active)
    assert "broke" in listed(node, server.name).problem


async def test_a_named_server_that_is_absent_is_refused(node, model):
    with closing(EngineServer()) as server:
        name = server.name
    with pytest.raises(PacktrainError, match=name):
        await node.manager.plan(str(model), Placement(servers=(name,)))


async def test_a_device_that_fails_its_check_is_left_out(node, model, monkeypatch):
    async def measure(device):
        if device.name == "0":
            raise PacktrainError(f"{device.id} gave a wrong answer to a known sum; update its driver.")
        return FAST

    monkeypatch.setattr(server_module, "measure_server_device", measure)
    with closing(EngineServer(devices=2)) as server:
        snapshot, _, _ = await node.manager.plan(str(model), Placement(servers=(server.name,)))
    assert [each.id for each in snapshot.devices if not each.is_local] == [f"{server.name}/1"]
    assert "wrong answer" in snapshot.remarks[-1]


async def test_a_server_that_computes_wrongly_gets_no_layers(node, model):
    def spoiled(command, body):
        if command == RpcCommand.HELLO:
            return rpc.reply(link.hello)
        link.socket.sendall(rpc.request(command, body))
        if command not in rpc.ANSWERED:
            return b""
        reply = replies.read(*rpc.REPLY.unpack(replies.read(rpc.REPLY.size)))
        return rpc.reply(bytes(len(reply)) if command == RpcCommand.GET_TENSOR else reply)

    with (
        closing(EngineServer()) as honest,
        closing(StockLink(honest.address, 60)) as link,
        link.socket.makefile("rb") as replies,
        closing(ScriptedServer(spoiled)) as server,
        pytest.raises(PacktrainError, match="wrong answer to a known sum"),
    ):
        await load(node, model, f"{server.name}/0=1", servers=(server.name,))


async def test_a_paired_computer_and_a_server_share_a_model_that_runs_here(node, computer, server, model):
    await borrow(node, computer("desk"))
    await node.pool.add_server(server.name)
    split = f"desk=1,{server.device}=1"
    with pytest.raises(PacktrainError, match="runs on desk cannot use the server"):
        await load(node, model, split, run_on="desk")
    assert (await load(node, model, split)).plan.layout.lenders == ("desk", server.name)
    await node.chat.send(STORY, greedy(TOKENS))
    assert last_reply(node).tokens == counted(TOKENS)
