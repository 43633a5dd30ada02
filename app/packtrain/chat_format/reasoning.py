"""Tells a model's reasoning from its answer."""

from typing import NamedTuple

# What opens reasoning, and what closes it.
MARKS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<ifm|think>": "</ifm|think>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
# Some models also put marks around the answer.
ANSWER_MARKS = ("<|channel|>final<|message|>", "<|open|>response<|sep|>", "<|close|>response<|sep|>")


class Parts(NamedTuple):
    """A reply's reasoning and its answer."""

    reasoning: str
    answer: str
    is_reasoning: bool = False


def split_reasoning(reply: str) -> Parts:
    """Divides a reply at its marks. Only one at the very start counts, so an answer can mention them."""
    text = reply.lstrip()
    for opening, closing in MARKS.items():
        if text.startswith(opening):
            reasoning, closed, answer = text.removeprefix(opening).partition(closing)
            return Parts(reasoning.strip(), _unmarked(answer).lstrip("\n"), is_reasoning=not closed)
    return Parts("", _unmarked(reply))


def _unmarked(answer: str) -> str:
    for mark in ANSWER_MARKS:
        answer = answer.replace(mark, "")
    return answer


def left_open(prompt: str) -> str:
    """The mark with which a prompt opens the model's reasoning, if it does."""
    return next((mark for mark in MARKS if prompt.rstrip().endswith(mark)), "")


def is_part_of_mark(text: str) -> bool:
    return any(text in opening or text in closing for opening, closing in MARKS.items())
