"""The ways in which models write a tool call."""

import re
from enum import Enum

TAG, END_TAG = "<tool_call>", "</tool_call>"
LLAMA_MARK = "<|python_tag|>"
MISTRAL_MARK, MISTRAL_ID, MISTRAL_ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
# Many vocabularies have these as control tokens.
CALL_MARKS = (TAG, END_TAG, LLAMA_MARK, MISTRAL_MARK, MISTRAL_ID, MISTRAL_ARGUMENTS)


class CallFormat(Enum):
    """A markup for tool calls. Each value is how a call of the tool NAME starts."""

    HERMES = '<tool_call>\n{"name": "NAME", "arguments": '
    QWEN_XML = "<tool_call>\n<function=NAME>\n<parameter="
    LLAMA = '{"name": "NAME", "parameters": {"ARGUMENT'
    MISTRAL_LIST = '[TOOL_CALLS][{"name": "NAME", "arguments": '
    MISTRAL_WITH_ID = "[TOOL_CALLS]NAME[CALL_ID]"
    MISTRAL = "[TOOL_CALLS]NAME[ARGS]"


def format_in(text: str, name: str, argument: str) -> CallFormat | None:
    """The format in which the text calls that tool, with that argument first."""
    text = re.sub(r"\s", "", text)
    for each in CallFormat:
        if re.sub(r"\s", "", each.value).replace("NAME", name).replace("ARGUMENT", argument) in text:
            return each
    return None
