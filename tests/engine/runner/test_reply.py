import contextlib

import pytest

from packtrain.engine.formats.reading import Reading
from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.reply import Reply
from packtrain.errors import PacktrainError
from tests.support.chat_models import chat_model
from tests.support.runners import asking


def test_a_bug_in_reading_a_reply_is_that_requests_error_and_not_the_runners(monkeypatch):
    llama = EngineModel(str(chat_model("dense")), devices=[], n_ctx=256, n_threads=1, verbose=False)
    with contextlib.closing(llama):
        reply = Reply(llama, asking([400]))
        llama.eval(reply.tokens)
        for method in ("feed", "end"):
            monkeypatch.delattr(Reading, method)

        with pytest.raises(PacktrainError, match=r"could not go on \(AttributeError\)"):
            reply.choose(0)
        assert reply.close() == ()
