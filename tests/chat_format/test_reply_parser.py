import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer

from packtrain.chat_format.call_formats import CALL_MARKS, CallFormat, format_in
from packtrain.chat_format.grammar import Grammar
from packtrain.chat_format.reply_parser import ReplyParser
from packtrain.protocol.runner import Tool, Tools

SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "zip": {"type": "string"}, "tags": {"type": "array"}},
    "required": ["text"],
}
TOOLS = Tools((Tool("note", "", json.dumps(SCHEMA)), Tool("now", "", '{"properties": {}}')))
ARGUMENTS = {"text": 'Zoë said "}"\n  \\ <b>', "zip": "12", "tags": [1, {"a": None}]}
NOTE = json.dumps(ARGUMENTS, ensure_ascii=False)
BOTH = [("note", ARGUMENTS), ("now", {})]
WRITTEN = {
    CallFormat.HERMES: f'<tool_call>\n{{"name": "note", "arguments": {NOTE}}}\n</tool_call>\n'
    '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>',
    CallFormat.QWEN_XML: f"<tool_call>\n<function=note>\n"
    f"<parameter=text>\n{ARGUMENTS['text']}\n</parameter>\n"
    '<parameter=zip>\n12\n</parameter>\n<parameter=tags>\n[1, {"a": null}]\n</parameter>\n</function>\n'
    "</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>",
    CallFormat.LLAMA: f'{{"name": "note", "parameters": {NOTE}}}',
    CallFormat.MISTRAL_LIST: f'[TOOL_CALLS][{{"name": "note", "arguments": {NOTE}}}, '
    '{"name": "now", "arguments": {}}]',
    CallFormat.MISTRAL_WITH_ID: f"[TOOL_CALLS]note[CALL_ID]a1B2c3D4e[ARGS]{NOTE}"
    "[TOOL_CALLS]now[CALL_ID]123456789[ARGS]{}",
    CallFormat.MISTRAL: f"[TOOL_CALLS]note[ARGS]{NOTE}[TOOL_CALLS]now[ARGS]{{}}",
}


def parsed_from(parts, *arguments, **options):
    parser, texts, calls = ReplyParser(*arguments, **options), {"reasoning": "", "answer": ""}, []
    for piece in [piece for each in parts for piece in parser.feed(each)] + parser.end():
        kind, text = piece.kind, piece.text
        if kind == "call":
            calls.append([text, ""])
        elif kind == "arguments":
            calls[-1][1] += text
        else:
            texts[kind] += text
    return texts["reasoning"], texts["answer"], calls


def parsed(text, stops=(), tools=TOOLS):
    """The same whether it comes at once or a character at a time."""
    reasoning, answer, calls = parsed_from([text], stops, tools)
    assert parsed_from(text, stops, tools) == (reasoning, answer, calls)
    return reasoning, answer, [(name, json.loads(arguments)) for name, arguments in calls]


@pytest.mark.parametrize("form", CallFormat)
def test_each_format_is_recognised_read_and_allowed_by_its_grammar(form):
    text, calls = f"<think>\nHm.\n</think>\n\n{WRITTEN[form]}", BOTH[: 1 if form is CallFormat.LLAMA else 2]
    assert format_in(text, "note", "text") is form
    assert parsed(text) == ("Hm.", "", calls)

    def allows(text, after_text):
        grammar = Grammar(lambda text: {})
        start = f"{grammar.reasoning('', ['<think>'])} {grammar.calls(TOOLS, form, after_text=after_text)}"
        matcher = LLMatcher(LLTokenizer("byte"), grammar.whole(start), log_level=0)
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    assert allows(text, False) and allows(text, True) and allows("Hello", True)
    assert not allows("Hello", False)
    assert not allows(WRITTEN[form].replace("text", "test"), True)


@pytest.mark.parametrize(
    ("text", "answer", "calls"),
    [
        (f"Let me see.\n\n{WRITTEN[CallFormat.HERMES]}\n", "Let me see.", BOTH),
        (f'<|python_tag|>{WRITTEN[CallFormat.LLAMA]}; {{"name": "now", "parameters": {{}}}}', "", BOTH),
        (f"<function=note>{NOTE}</function>", "", BOTH[:1]),
        (
            f'<tool_call>{{"arguments": {NOTE}, "name": "note"}}</tool_call><tool_call>{{"name": "now"}}',
            "",
            BOTH,
        ),
        ('[TOOL_CALLS] [{"name": "now", "arguments": {}, "id": "123456789"}]', "", BOTH[1:]),
        ('<tool_call>{"name": "now", "arguments": {}}</tool_call>\n<tool_c', "", BOTH[1:]),
    ],
)
def test_the_ways_in_which_models_stray(text, answer, calls):
    assert parsed(text) == ("", answer, calls)


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ada", "parameters": {}}',
        "Write <tool_call> and </tool_call>.\n",
        '<tool_call>{"a": 1}',
        " <thin",
    ],
)
def test_what_is_no_call_stays_text(text):
    assert parsed(text) == ("", text, [])


def test_arguments_are_passed_on_before_the_call_is_whole():
    pieces = ReplyParser((), TOOLS).feed("<tool_call>\n<function=note>\n<parameter=text>\nDear")
    assert "".join(each.text for each in pieces) == 'note{"text": "Dear'


def test_only_one_call_if_the_caller_wants_one():
    assert parsed(WRITTEN[CallFormat.MISTRAL_LIST], tools=Tools(TOOLS.offered, parallel=False))[2] == BOTH[:1]


def test_a_stop_string_counts_in_the_answer_only():
    assert parsed("<think>a END b</think>c END d", ["END"], None) == ("a END b", "c ", [])


@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_the_text_ends_before_the_first_stop_string_however_it_is_divided(parts, stops):
    text = "".join(parts)
    first = min(
        ((text.find(each) + len(each), text.find(each)) for each in stops if each in text), default=None
    )
    assert parsed_from(parts, stops, is_chat=False)[1] == text[: first and first[1]]


FRAGMENTS = [*CALL_MARKS, *'{}[],"\n\\', "<think>", "</think>", "<function=note>", "<parameter=text>", "now"]


@given(st.lists(st.sampled_from([*FRAGMENTS, "</parameter>", '{"name": "now", "arguments": {']), max_size=12))
def test_any_jumble_is_read_the_same_however_it_is_divided(parts):
    text = "".join(parts)
    assert parsed_from(parts, (), TOOLS) == parsed_from(text, (), TOOLS) == parsed_from([text], (), TOOLS)
