import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from PySide6.QtWidgets import QApplication

from packtrain.protocol.runner import ChatMessage, Generate
from tests.support.nodes import greedy
from tests.support.openai_calls import asking
from tests.ui.driving import WINDOW_TEST, click, open_window, retype, said, until

pytestmark = WINDOW_TEST


def copied(button):
    click(button)
    return QApplication.clipboard().text()


def ask(url, key):
    with openai.OpenAI(base_url=url, api_key=key, max_retries=0) as client, ThreadPoolExecutor() as thread:
        reply = thread.submit(client.chat.completions.create, **asking(model="tiny", max_tokens=3))
        until(reply.done)
        return reply.result()


def test_the_switch_serves_the_library_and_is_remembered(tiny_model):
    with open_window() as user, socket.create_server(("127.0.0.1", 0)) as other_program:
        port, api = other_program.getsockname()[1], user.window.settings_dialog.api
        click(user.window.sidebar.settings)
        user.window.controls.settings.change(api_port=port, library_paths=[str(tiny_model)])
        click(api.switch)
        assert "in use" in said(api.problem)
        retype(api.port, "many")
        assert "not a port" in said(api.problem)
        other_program.close()
        retype(api.port, str(port))

        url, old_key = copied(api.copy_url), copied(api.copy_key)
        assert url == f"http://127.0.0.1:{port}/v1"
        assert ask(url, old_key).usage.completion_tokens == 3
        models = user.window.computers.models
        row = until(lambda: models.rows.widgets.get("tiny"))
        assert models.isVisible() and not user.state.model and not user.state.conversation.exchanges
        click(row.use)
        until(lambda: user.state.model and not models.isVisible())
        click(user.chat.header.eject)
        until(lambda: not user.state.models)
        assert ask(url, old_key).usage.completion_tokens == 3
        click(until(lambda: models.isVisible() and models.rows.widgets.get("tiny")).eject)
        until(lambda: not user.state.models)
        click(api.renew)
        until(lambda: api.key.text() != old_key and user.state.api_url)
        with pytest.raises(openai.AuthenticationError):
            ask(url, old_key)

    with open_window() as user:
        assert until(lambda: user.state.api_url) == url
        assert user.state.settings.api_key not in ("", old_key)
        click(user.window.sidebar.settings)
        click(user.window.settings_dialog.api.switch)
        until(lambda: not is_listening(port))


def test_a_load_waits_for_a_programs_reply_and_cancelling_it_ejects_nothing(tiny_model):
    async def reply_to_a_program(node):
        request = Generate((ChatMessage("user", "Hi"),), greedy())
        async with node.manager.current.between_replies("program"):
            async for _ in node.manager.generate("program", lambda model: request, asyncio.Event()):
                pass

    async def is_loaded(node):
        return bool(node.manager.active)

    with open_window() as user:
        bridge, answers = user.window.controls.bridge, []
        user.load(tiny_model)
        user.prepare_load(tiny_model)
        bridge.run(reply_to_a_program, answers.append)
        click(user.loader.load)
        assert "Waiting for a reply" in until(lambda: user.state.load_draft.progress).step
        click(user.loader.cancel)
        bridge.run(is_loaded, answers.append, answers.append)
        assert until(lambda: answers) == [True]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
