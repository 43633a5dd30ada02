import pytest

from packtrain.chat_format.reasoning import left_open
from packtrain.engine.runner.template import Template
from packtrain.errors import PacktrainError
from packtrain.protocol.runner import ChatMessage, Tool, ToolCall

MESSAGES = (ChatMessage("system", "Rules"), ChatMessage("user", "Hi"))


def for_each(body):
    return "{% for m in messages %}" + body + ";{% endfor %}"


PLAIN = for_each("{{ m.content }}")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (PLAIN, "Rules;Hi;"),
        (for_each("{{ raise_exception('no') if m.role == 'system' else m.content }}"), "Rules\n\nHi;"),
        (for_each("{{ m.content if m.role != 'system' }}"), "Rules\n\nHi;"),
        (for_each("{% for part in m.content %}{{ part.text }}{% endfor %}"), "Rules;Hi;"),
        ("{{ tools | length }}" + PLAIN, "0Rules;Hi;"),
    ],
    ids=["plain", "refuses system", "ignores system", "wants lists", "wants tools"],
)
def test_every_message_reaches_the_model(source, text):
    template = Template(source)
    assert (template.render(MESSAGES), template.has_reasoning_switch) == (text, False)


def test_a_switch_decides_whether_the_prompt_opens_reasoning():
    template = Template(PLAIN + "<think>{{ '\n' if enable_thinking else '</think>' }}")
    assert template.has_reasoning_switch
    assert [left_open(template.render(MESSAGES, reasoning=on)) for on in (True, False)] == ["<think>", ""]


@pytest.mark.parametrize("source", ["{% broken", "Only this"])
def test_a_template_that_cannot_chat_is_refused(source):
    with pytest.raises(PacktrainError, match="chat template failed"):
        Template(source)


TOOL = Tool("weather", "In a city", '{"type": "object"}')
CALLED = (
    *MESSAGES,
    ChatMessage(
        "assistant", "", (ToolCall("a", "weather", '{"city": "Rome"}'), ToolCall("b", "weather", "{}"))
    ),
    ChatMessage("tool", "Sun", call_id="a"),
    ChatMessage("tool", "Rain", call_id="b"),
)


def test_a_template_without_tools_gets_them_as_text():
    text = Template(PLAIN).render(CALLED, [TOOL])
    assert all(
        each in text for each in ("Rules", "In a city", '"arguments": {"city": "Rome"}', "Sun", "Rain")
    )


def test_a_template_that_takes_one_call_at_a_time_gets_them_so_with_callers_text_protected():
    body = (
        "{{ raise_exception('one') if m.tool_calls | length > 1 }}{{ m.content }}"
        "{% for c in m.tool_calls %}"
        "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments }}{% endfor %}"
    )
    template = Template("{{ tools[0].function.description if tools }};" + for_each(body))
    text = template.render(CALLED, [TOOL], protect=lambda text: text.replace("city", "town"))
    call = "[TOOL_CALLS]weather[ARGS]"
    assert text == f"In a town;Rules;Hi;{call}{{'town': 'Rome'}};Sun;{call}{{}};Rain;"


def test_a_later_system_message_is_not_lost():
    template = Template(for_each("{{ m.content if loop.first or m.role != 'system' }}"))
    assert template.render((*MESSAGES, ChatMessage("system", "More"))) == "Rules;Hi\n\nMore;"
