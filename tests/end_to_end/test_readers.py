"""Commands whose output is closed, full or never read."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from packtrain.protocol.gate import Service
from tests.faults.counting_model import write_counting_model
from tests.support.computers import PACKTRAIN, children_in_role, is_running
from tests.support.openai_calls import asking
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and signals")


@pytest.fixture
def start():
    """Runs a command with the streams that the test chooses."""
    with contextlib.ExitStack() as stack:

        def start(on, *arguments, program=PACKTRAIN, **streams):
            process = subprocess.Popen(
                [*program, *map(str, arguments)],
                env=os.environ | {"PACKTRAIN_HOME": str(on.home.root)},
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def model(tmp_path):
    """It never ends a reply by itself."""
    write_counting_model(path := tmp_path / "Counter.gguf", layers=2, feed_forward=256)
    return path


@pytest.fixture
def full_pipe():
    """Its two ends. It has no room for another byte."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    with os.fdopen(reader, "rb") as reading, os.fdopen(writer, "wb") as writing:
        yield reading, writing


def listening_port(process):
    def port():
        listeners = (each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
        return next((each.laddr.port for each in listeners), None)

    return wait_until(port)


def test_a_chat_whose_reader_has_gone_ends_and_frees_the_lender(start, laptop, desk, model):
    split = ("--split", "desk=1", "--run-on", "local", "--threads", 1)
    chat = start(laptop, "chat", model, *split)
    chat.stdin.write(b"Count.\n")
    chat.stdin.flush()
    assert chat.stdout.read(20)
    [worker] = desk.sharing.children("worker")
    chat.stdout.close()
    # In case the first reply was over already.
    with contextlib.suppress(BrokenPipeError):
        os.write(chat.stdin.fileno(), b"Count.\n")
    assert chat.wait(30) == 128 + signal.SIGPIPE
    assert b"Error" not in chat.stderr.read()
    wait_until(lambda: not is_running(worker))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_a_failure(start, laptop, model):
    with Path("/dev/full").open("wb") as full:
        chat = start(laptop, "chat", model, "--prompt", "Count.", "--threads", 1, stdout=full)
        version = start(laptop, "--version", stdout=full)
    for process in (chat, version):
        assert process.wait(30) == 1
        assert process.stderr.read().endswith(b"(No space left on device); send it somewhere else.\n")


def test_a_late_reader_loses_nothing_and_keeps_no_model_loaded(start, laptop, model, full_pipe):
    reading, writing = full_pipe
    options = ("--prompt", "Count.", "--max-tokens", 40, "--threads", 1, "--json")
    chat = start(laptop, "chat", model, *options, stdout=writing)
    writing.close()
    [runner] = wait_until(lambda: children_in_role("runner", chat.pid))
    wait_until(lambda: not is_running(runner), 30)
    events = [json.loads(line) for line in reading.read().splitlines() if line]
    # The first token is a blank, with which no answer begins.
    assert ([each["event"] for each in events].count("text"), events[-1]["tokens"]) == (39, 40)
    assert chat.wait(30) == 0


def test_serve_outlives_output_that_is_closed_or_never_read(start, laptop, model, full_pipe):
    serve = start(laptop, "serve", model, "--port", 0, "--threads", 1, stderr=full_pipe[1])
    serve.stdout.close()
    port = listening_port(psutil.Process(serve.pid))

    def tokens():
        body, headers = json.dumps(asking(max_tokens=3)).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/chat/completions", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
            return json.load(reply)["usage"]["completion_tokens"]

    assert tokens() == 3
    children_in_role("runner", serve.pid)[0].kill()
    assert tokens() == 3
    serve.send_signal(signal.SIGINT)
    assert serve.wait(30) == 130


def test_share_outlives_its_output_and_ends_quietly_amid_handshakes(start, laptop, computer):
    desk = computer("desk")
    share = start(desk, "share", "--pair", "--port", 0, "--device", "CPU", "--json")
    shown = json.loads(share.stdout.readline())
    share.stdout.close()
    laptop.run("pair", f"127.0.0.1:{shown['port']}", shown["code"])
    with contextlib.ExitStack() as stack:
        for service in Service:
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", shown["port"])))
            caller.sendall(service + b"\x16\x03\x01")
            assert caller.recv(100)
        assert share.poll() is None
        share.send_signal(signal.SIGINT)
        assert share.wait(30) == 0
    assert not share.stderr.read()
    assert "Traceback" not in desk.home.log.read_text()


@pytest.mark.parametrize(
    ("streams", "status", "said"),
    [("<&-", 1, "The prompt is empty"), ("0>/dev/null", 1, "cannot be read"), ("<&- >&- 2>&-", 1, "")],
)
def test_closed_streams_give_no_traceback(start, laptop, streams, status, said):
    shell = ("sh", "-c", f'exec "$@" {streams}', "sh", *PACKTRAIN)
    process = start(laptop, "chat", "starter", "--prompt", "-", program=shell)
    printed, errors = process.communicate(timeout=30)
    assert (process.returncode, printed, errors.count(b"\n")) == (status, b"", bool(said))
    assert said.encode() in errors


@pytest.mark.parametrize(
    "moment", ["name == 'import' and about[0] == 'msgspec'", "name == 'sqlite3.connect'"]
)
def test_ctrl_c_while_a_command_starts_gives_no_traceback(start, laptop, moment):
    code = f"""
import signal, sys
sys.addaudithook(lambda name, about: {moment} and signal.raise_signal(signal.SIGINT))
import packtrain.__main__
"""
    process = start(laptop, "status", program=(sys.executable, "-c", code))
    assert (process.communicate(timeout=30), process.returncode) == ((b"", b""), 130)
