"""The grammar of a reply that must be JSON or a tool call, in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from packtrain.chat_format.call_formats import (
    END_TAG,
    LLAMA_MARK,
    MISTRAL_ARGUMENTS,
    MISTRAL_ID,
    MISTRAL_MARK,
    TAG,
    CallFormat,
)
from packtrain.chat_format.reasoning import MARKS
from packtrain.chat_format.schemas import choices_of, closed, is_text, properties_of
from packtrain.protocol.runner import Tool, Tools

# Given free white space, a weak model writes nothing else.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_TERMINALS = (r"ANY: /(?s:.*)/", r"GAP: /[ \n]{1,2}/", r"PROSE: /\s*[^{\s](?s:.*)/")


class Grammar:
    """Builds one reply's grammar. `control_tokens` gives the ids of those in a text, by their own text."""

    def __init__(self, control_tokens: Callable[[str], dict[str, int]]) -> None:
        self._control_tokens = control_tokens
        self._rules: list[str] = []

    def whole(self, start: str) -> str:
        return "\n".join((f"start: {start}", *self._rules, *_TERMINALS))

    def reasoning(self, opened: str, possible: Sequence[str]) -> str:
        """Free text. The template has `opened` it, or the model may, with one of the `possible` marks."""
        if opened:
            return f"{self._up_to(MARKS[opened])} GAP?"
        ways = [f"{self._text(mark)} {self._up_to(MARKS[mark])} GAP?" for mark in possible]
        return f"({' | '.join(ways)})?" if ways else ""

    def json(self, schema: dict[str, Any], *, strict: bool = True) -> str:
        options = _JSON_STYLE | {"coerce_one_of": not strict, "lenient": not strict}
        return self._rule(f"%json {json.dumps(closed(schema) | {'x-guidance': options})}")

    def calls(self, tools: Tools, form: CallFormat, *, after_text: bool) -> str:
        """Tool calls. With `after_text`, free text may come first, or instead."""
        one = self._rule(" | ".join(self._call(each, form) for each in tools.offered))
        repeat = tools.parallel and not tools.named
        if form is CallFormat.LLAMA:
            tag = f"{self._text(LLAMA_MARK)}? " if self._control_tokens(LLAMA_MARK) else ""
            return f"({tag}{one} | PROSE)" if after_text else f"{tag}{one}"
        mark = TAG if form in (CallFormat.HERMES, CallFormat.QWEN_XML) else MISTRAL_MARK
        if form is CallFormat.MISTRAL_LIST:
            rest = f'"[" {one} ' + (f'(", " {one})* "]"' if repeat else '"]"')
        else:
            again = self._text(f"\n{mark}" if mark == TAG else mark)
            rest = f"{one} ({again} {one})*" if repeat else one
        return f"({self._up_to(mark)} {rest} | ANY)" if after_text else f"{self._text(mark)} {rest}"

    def _call(self, tool: Tool, form: CallFormat) -> str:
        """What follows the mark."""
        schema = json.loads(tool.parameters)
        if form is CallFormat.QWEN_XML:
            start, end = self._text(f"\n<function={tool.name}>\n"), self._text(f"</function>\n{END_TAG}")
            return f"{start} {self._xml_parameters(schema, tool.strict)} {end}"
        takes_none = {"additionalProperties": False} if schema.get("properties") == {} else {}
        arguments = self.json({"type": "object"} | takes_none | schema, strict=tool.strict)
        if form is CallFormat.MISTRAL_WITH_ID:
            start = f"{self._text(tool.name + MISTRAL_ID)} /[a-zA-Z0-9]{{9}}/"
            return f"{start} {self._text(MISTRAL_ARGUMENTS)} {arguments}"
        before, after = {
            CallFormat.HERMES: (f'\n{{"name": "{tool.name}", "arguments":', f"}}\n{END_TAG}"),
            CallFormat.LLAMA: (f'{{"name": "{tool.name}", "parameters":', "}"),
            CallFormat.MISTRAL_LIST: (f'{{"name": "{tool.name}", "arguments":', "}"),
            CallFormat.MISTRAL: (tool.name + MISTRAL_ARGUMENTS, ""),
        }[form]
        space = '" "' if before.endswith(":") else ""
        return f"{self._text(before)} {space} {arguments} {self._text(after)}"

    def _xml_parameters(self, schema: dict[str, Any], strict: bool) -> str:
        """Text stands there bare, and any other value as JSON."""
        definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        end, parts = "\n</parameter>\n", []
        required = schema.get("required")
        for name, wanted in properties_of(schema).items():
            if not is_text(wanted):
                value = f"{self.json(definitions | wanted, strict=strict)} {self._text(end)}"
            elif choices := choices_of(wanted):
                value = f"({' | '.join(json.dumps(f'{each}{end}') for each in choices)})"
            else:
                value = self._up_to(end)
            start = json.dumps(f"<parameter={name}>\n")
            is_required = isinstance(required, list) and name in required
            parts.append(f"{start} {value}" if is_required else f"({start} {value})?")
        return " ".join(parts)

    def _text(self, text: str) -> str:
        control = self._control_tokens(text)
        pieces = re.split(f"({'|'.join(map(re.escape, control))})", text) if control else [text]
        return " ".join(
            f"<[{control[each]}]>" if each in control else json.dumps(each) for each in pieces if each
        )

    def _up_to(self, mark: str) -> str:
        """Any text, and then the mark."""
        if self._control_tokens(mark):
            return f"ANY {self._text(mark)}"
        return self._rule(f"ANY {json.dumps(mark)}", "[lazy]")

    def _rule(self, body: str, options: str = "") -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name
