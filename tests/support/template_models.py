"""Every chat template of the engine's source, on one small vocabulary that has all of their marks."""

import functools
import re
import tempfile
from pathlib import Path

import gguf

from packtrain.engine.formats.model_format import ModelFormat
from packtrain.engine.native.model import EngineModel
from packtrain.models.generated import UNSPOKEN_TOKENS
from tests.support.chat_models import real_template
from tests.support.random_models import write_random_model

_CONTROL = re.compile(r'<\|[\w"|]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_turn>')  # noqa: RUF001
_USER_DEFINED = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>")
_folder = tempfile.TemporaryDirectory(prefix="template-models-")


def marks_in(text):
    """Those that a real vocabulary would have as tokens, with their types."""
    control = dict.fromkeys(_CONTROL.findall(text), gguf.TokenType.CONTROL)
    return control | dict.fromkeys(_USER_DEFINED.findall(text), gguf.TokenType.USER_DEFINED)


def write_template_model(path, template):
    """Its vocabulary has the template's marks, a token for each byte, and some words."""
    marks = marks_in(template)
    size = len(UNSPOKEN_TOKENS) + len(marks) + 64
    return write_random_model(
        path, words=marks, template=template, vocabulary=size, layers=1, context=32_768, adds_space=False
    )


@functools.cache
def real_format(name):
    path = write_template_model(Path(_folder.name, f"{name}.gguf"), real_template(name))
    return ModelFormat(EngineModel(str(path), devices=[], n_ctx=256, n_threads=1, verbose=False))
