"""Replies in a real template's markup, read as the runner reads them, with no model computing."""

import json
import random

import numpy as np

from packtrain.engine.formats.reading import Reading
from packtrain.protocol.runner import ChatMessage, Generate, Tool, Tools
from packtrain.protocol.sampling import Sampling

HI = ChatMessage("user", "Hi")
SAVE = Tool(
    "save",
    "Saves a file",
    json.dumps(
        {
            "type": "object",
            "properties": {
                "lines": {"type": "integer"},
                "mode": {"enum": ["new", "add"]},
                "path": {"type": "string"},
                "tags": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["lines", "mode", "path"],
        }
    ),
)
# One name starts with the other.
TOOLS = Tools((SAVE, Tool("save_all", "Saves all", '{"type": "object", "properties": {}}')))


def request_for(*messages, effort="high", **fields):
    return Generate(messages or (HI,), Sampling(effort=effort), **fields)


def prompt_of(form, request):
    return form.template.render(request.messages, request, form.vocabulary.protect).applied.prompt


def reading_of(form, request):
    return Reading(form, request, form.template.render(request.messages, request, form.vocabulary.protect))


def joined(pieces):
    """The reasoning, the answer, and each call's name and arguments."""
    texts, calls = {"reasoning": "", "answer": ""}, []
    for each in pieces:
        assert each.text
        if each.kind == "call":
            calls.append([each.text, ""])
        elif each.kind == "arguments":
            calls[-1][1] += each.text
        else:
            texts[each.kind] += each.text
    return texts["reasoning"], texts["answer"], [tuple(each) for each in calls]


def read(form, request, text, *, is_finished=True):
    """What a reply reads as. Each of its tokens must be allowed."""
    reading, pieces = reading_of(form, request), []
    tokens = form.vocabulary.tokenize(text) if isinstance(text, str) else text
    for token in tokens:
        if not reading.is_over:
            assert not reading.constraint or reading.constraint.allows(token), joined(pieces)
            pieces += reading.feed(token)
    return joined(pieces + reading.end(is_finished=is_finished))


def random_reply(form, request, seed, most_tokens=1500):
    """What a model writes that picks any allowed token, and soon tires of free text. None if it went on."""
    chance, vocabulary, reading, pieces = random.Random(seed), form.vocabulary, reading_of(form, request), []
    ends = [vocabulary.tokenize(each) for each in _ends_of_text(form, request)]
    planned = []
    for _ in range(most_tokens):
        if reading.is_over:
            break
        logits = np.zeros(vocabulary.llama.n_vocab(), np.float32)
        reading.constraint.rule_out(logits)
        allowed = np.flatnonzero(logits == 0).tolist()
        if vocabulary.ends & set(allowed) and chance.random() < 0.7:
            break
        if not planned and len(allowed) > 50 and chance.random() < 0.8:
            planned = list(chance.choice(ends))
        planned = planned if planned and planned[0] in allowed else [chance.choice(allowed)]
        if (token := planned.pop(0)) in vocabulary.ends:
            break
        pieces += reading.feed(token)
    else:
        return None
    return joined(pieces + reading.end(is_finished=True))


def _ends_of_text(form, request):
    nodes = form.template.render(request.messages, request).parser.rules().nodes

    def spelling(node):
        parts = [spelling(nodes[each]) for each in node.parts]
        return (
            node.text
            if node.kind in ("literal", "token")
            else "".join(parts[-1:] if node.kind == "choice" else parts)
        )

    return sorted(
        {'"', ":"} | {spelling(nodes[each]) for node in nodes if node.kind == "until" for each in node.parts}
    )


def random_calls(form, seed):
    """The names and parsed arguments of a random reply that must be a call. None if it went on."""
    if not (reply := random_reply(form, request_for(tools=Tools(TOOLS.offered, required=True)), seed)):
        return None
    assert reply[2], reply
    assert all(name in ("save", "save_all") for name, _ in reply[2]), reply
    return [(name, json.loads(arguments)) for name, arguments in reply[2]]
