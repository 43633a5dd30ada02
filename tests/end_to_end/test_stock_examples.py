"""The commands in docs/stock.md, against a server that this computer has never measured."""

import shlex
from contextlib import closing

from tests.support.examples import examples
from tests.support.stock_servers import EngineServer, ScriptedServer, replies_of

IN_THE_DOCS = "192.168.1.31:50052"


def test_the_documented_commands_work(computer, starter):
    laptop, lines = computer("laptop"), "".join(examples("stock.md", "sh")).splitlines()
    with closing(EngineServer()) as server:

        def run(line):
            words = shlex.split(line.replace(IN_THE_DOCS, server.name))[1:]
            steady = ("--temperature", 0, "--max-tokens", 12, "--threads", 1) if words[0] == "chat" else ()
            return laptop.run(*(starter if each == "starter" else each for each in words), *steady)

        ours = [each for each in lines if each.startswith("packtrain ") and IN_THE_DOCS in each]
        devices, plan, chat, added, removed = map(run, ours)
    assert [each["id"] for each in devices.all("device") if each["unencrypted"]] == [server.device]
    assert server.device in {each["id"] for each in (*plan.one("plan")["devices"], *plan.all("unused"))}
    assert chat.one("plan")["unencrypted"] == [server.name]
    assert {each["id"]: len(each["layers"]) for each in chat.one("loaded")["devices"]}[server.device] == 20
    assert "Paris" in chat.text
    assert added.one("added")["name"] == removed.one("removed")["name"] == server.name


def test_a_server_that_was_asked_for_is_not_done_without(computer, starter):
    with closing(ScriptedServer(replies_of((3, 6, 0)))) as server:
        assert "speaks RPC 3.6.0" in computer("laptop").refused("plan", starter, "--rpc", server.name)
