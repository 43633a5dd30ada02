"""A program that forks while it has models and a server, as multiprocessing does."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.support.computers import children_in_role, is_running
from tests.support.random_models import write_random_model
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PROGRAM = """
import os, sys
from packtrain import Llama, PacktrainError, load, start_rpc_server

def spread_over(name):
    return Llama("model.gguf", rpc_servers=[name], n_threads=1, n_threads_batch=1, verbose=False)

server = start_rpc_server(port=0, threads=1)
model = load("model.gguf", split="desk=1", run_on="local", threads=1)
llamas = [spread_over("desk"), spread_over(server.endpoint)]

def use():
    texts = [each("Once", max_tokens=3, temperature=0)["choices"][0]["text"] for each in llamas]
    return model.chat("Hi", max_tokens=3, temperature=0).text, texts

before, begun = use(), model.chat("Hi", max_tokens=1)
if not (child := os.fork()):
    for attempt in (model.chat, lambda _: begun.text, *llamas):
        try:
            attempt("Hi")
        except PacktrainError as error:
            print(error, flush=True)
    llamas[0].close(), model.close(), server.stop()
    with start_rpc_server(port=0, threads=1) as own:
        print(own.port != server.port, flush=True)
    sys.exit()
print(os.waitpid(child, 0)[1], use() == before, flush=True)

if not os.fork():
    print(os.getpid(), server.port, flush=True)
sys.stdin.read()
"""


def test_a_forked_child_can_neither_use_nor_harm_nor_keep_what_its_parent_holds(tmp_path, computer, home):
    write_random_model(tmp_path / "model.gguf", layers=2)
    desk = computer("desk").lend_to(computer(home.root.name))
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True, **pipes) as parent:
        try:
            for _ in range(4):
                assert "forked" in parent.stdout.readline()
            assert [parent.stdout.readline() for _ in range(2)] == ["True\n", "0 True\n"]
            pid, server_port = map(int, parent.stdout.readline().split())
            child = psutil.Process(pid)
            held = [each for role in ("runner", "worker") for each in children_in_role(role, parent.pid)]
            held += desk.sharing.children("worker")
            assert len(held) == 4
            # The lender would otherwise learn of it only from the silence, and a stock server never.
            ports = {each.raddr.port for each in child.net_connections("tcp") if each.raddr}
            assert not ports & {desk.port, server_port}
        finally:
            parent.kill()
        wait_until(lambda: not any(map(is_running, held)), 30)
        assert is_running(child)


def test_a_llama_on_this_computers_cpu_works_on_in_a_forked_child(tmp_path):
    code = """
import os, signal, sys, packtrain
llama = packtrain.Llama(sys.argv[1], n_threads=2, n_threads_batch=2, n_gpu_layers=0, verbose=False)
def text():
    llama.reset()
    return llama("Once", max_tokens=2, temperature=0)["choices"][0]["text"]
before = text()
if not os.fork():
    signal.alarm(30)
    os._exit(text() != before)
sys.exit(os.wait()[1] or text() != before)
"""
    model = write_random_model(tmp_path / "model.gguf", layers=1)
    subprocess.run([sys.executable, "-c", code, model], check=True)
