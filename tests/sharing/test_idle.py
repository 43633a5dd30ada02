"""A model that nobody uses."""

import asyncio
import contextlib
import time

from packtrain.network.identity import Identity
from packtrain.network.tunnel.tunnel import Tunnel
from packtrain.node.events import ModelChanged, Recovering
from packtrain.node.loading.model_state import Lost
from packtrain.protocol.gate import OpenLease
from packtrain.protocol.runner import ChatMessage, Generate
from packtrain.protocol.sampling import Sampling
from tests.faults.counting_model import write_counting_model
from tests.support.nodes import borrow, events_of, greedy, last_reply, load
from tests.support.waiting import eventually

IDLE_S = 0.3


async def test_an_idle_split_lets_go_quietly_and_comes_back_but_a_busy_one_stays(node, computer, tmp_path):
    desk = await borrow(node, computer("desk"))
    # As Llama and forward hold one, which cannot load again by themselves.
    contact, version = node.pool.lender("desk").contact, (await node.local.refresh()).engine_version
    kept = await asyncio.to_thread(
        Tunnel, Identity.open(node.home.identity), contact, OpenLease(version, {"CPU": 0}), print
    )
    with contextlib.closing(kept):
        loaded = await load(node, write_counting_model(tmp_path / "counting.gguf"), "desk=1", run_on="local")
        stop, times = asyncio.Event(), []

        def take(message):
            if not times:
                desk.change_settings(idle_unload_s=IDLE_S)
            times.append(time.monotonic())
            if times[-1] - times[0] > 4 * IDLE_S:
                stop.set()

        request = Generate((ChatMessage("user", "Count."),), Sampling(0, endless=True))
        async for event in node.manager.current.generate(request, stop):
            take(event)
        assert not events_of(node, Recovering)

        await eventually(lambda: not node.manager.active and len(desk.sharing.children("worker")) == 1, 20)
        assert events_of(node, ModelChanged)[-1] == ModelChanged(Lost(loaded))
        assert not kept.loss

    desk.change_settings(idle_unload_s=1800)
    await node.chat.send("Count.", greedy(3))
    assert len(last_reply(node).tokens) == 3 and not last_reply(node).notes
    assert events_of(node, Recovering) == [Recovering("", (), loaded.header.name)]
    assert node.manager.active.plan.layout.lenders == ("desk",)


async def test_an_idle_model_that_runs_there_goes_and_comes_back_as_quietly(node, computer, tmp_path):
    desk = await borrow(node, computer("desk"))
    loaded = await load(node, write_counting_model(tmp_path / "counting.gguf"), "desk=1", run_on="desk")
    desk.change_settings(idle_unload_s=IDLE_S)
    await eventually(lambda: not node.manager.active and not desk.sharing.children("runner"))
    assert node.manager.state == Lost(loaded)

    desk.change_settings(idle_unload_s=1800)
    await node.chat.send("Count.", greedy(3))
    assert len(last_reply(node).tokens) == 3 and not last_reply(node).notes
    assert events_of(node, Recovering) == [Recovering("", (), loaded.header.name)]
    assert node.manager.active.plan.layout.runs_on == "desk"
