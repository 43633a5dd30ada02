"""The effort levels that a template has, and the variables that choose one."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from packtrain.engine.native.chat import Abilities, ChatError
from packtrain.protocol.sampling import EFFORTS, Effort, Efforts

# Of several that give one prompt, the first stands for all.
_BY_PREFERENCE: tuple[Effort, ...] = ("medium", "high", "low", "max", "xhigh", "minimal")
_NO_LEVEL = "unheard-of"
_OWN_DEFAULT = re.compile(r"enable_thinking\s*(is\b|\|)")


def effort_variables(effort: str | None, template: Abilities) -> dict[str, Any]:
    """None leaves the choice to the template. One that counts on being told is told to reason."""
    if effort is None:
        return {"enable_thinking": None if _OWN_DEFAULT.search(template.source) else True}
    named = template.reasoning_effort_levels
    switch = dict.fromkeys(("enable_thinking", "thinking"), effort != "none")
    return switch | ({"reasoning_effort": effort} if named and (effort != "none" or effort in named) else {})


def efforts_of(prompt: Callable[[dict[str, Any]], str], template: Abilities) -> Efforts:
    """The levels that give different prompts. `prompt` renders a question with those variables."""
    named = template.reasoning_effort_levels

    def with_effort(effort: str | None) -> str:
        with contextlib.suppress(ChatError):
            return prompt(effort_variables(effort, template))
        return ""

    candidates = sorted(_BY_PREFERENCE, key=lambda each: each not in named) if named else _BY_PREFERENCE[:1]
    has_none = True
    if named and _NO_LEVEL in with_effort(_NO_LEVEL):
        # It prints whatever it is given. Such models know three levels, and a switch if it has one.
        candidates = _BY_PREFERENCE[:3]
        has_none = with_effort("none").replace("none", "medium") != with_effort("medium")
    by_prompt: dict[str, Effort] = {}
    for each in candidates:
        by_prompt.setdefault(with_effort(each), each)
    if has_none:
        by_prompt.setdefault(with_effort("none"), "none")
    by_prompt.pop("", None)
    if len(by_prompt) < 2:
        return Efforts()
    efforts = Efforts(tuple(each for each in EFFORTS if each in by_prompt.values()))
    return Efforts(efforts.levels, by_prompt.get(with_effort(None)) or efforts.nearest("medium"))
