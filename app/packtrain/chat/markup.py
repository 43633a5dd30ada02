"""Reads a reply that was saved with its model's markup, as versions before format 3 saved it."""

from typing import NamedTuple

# What opens reasoning, and what closes it. These are the marks that were known then, so none is ever added.
_MARKS = {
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
_ANSWER_MARKS = ("<|channel|>final<|message|>", "<|open|>response<|sep|>", "<|close|>response<|sep|>")


class Unmarked(NamedTuple):
    """A reply's parts. `reasoning` is None if the model never began any."""

    reasoning: str | None
    answer: str


def unmarked(reply: str) -> Unmarked:
    """Divides a reply at its marks. Only one at the very start counts, so an answer can mention them."""
    text = reply.lstrip()
    for opening, closing in _MARKS.items():
        if text.startswith(opening):
            reasoning, _, answer = text.removeprefix(opening).partition(closing)
            return Unmarked(reasoning.strip(), _bare(answer).lstrip("\n"))
    return Unmarked(None, _bare(reply))


def _bare(answer: str) -> str:
    for mark in _ANSWER_MARKS:
        answer = answer.replace(mark, "")
    return answer
