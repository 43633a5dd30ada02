"""A parser's rules as a grammar, in llguidance's dialect of Lark.

It describes the markup alone: reasoning and prose are left out, since nothing holds the model there.
llguidance's lexer never goes back, so each character of a literal is a lexeme, and a run of free text is one
lexeme together with what ends it.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from packtrain.engine.formats.schemas import (
    ANY_NAME,
    choices_of,
    in_full,
    items_of,
    other_properties,
    properties_of,
    types_of,
)
from packtrain.engine.formats.vocabulary import Vocabulary
from packtrain.engine.native.chat import ParserNode, Rules

# Given free white space, a weak model writes nothing else.
MOST_BLANKS = 8
_GAP = rf"/[ \t\r\n]/{{0,{MOST_BLANKS}}}"
_NOTHING = '""'
_TEXT_TAGS = ("reasoning", "content")
_MEMBER_TAGS, _NAME_TAGS = ("tool-arg", "gemma4-dict-kv"), ("tool-arg-name", "gemma4-dict-key-name")
_ITEM_TAGS = ("tool-arg-item", "gemma4-array")
_PLACE_TAGS = (*_TEXT_TAGS, *_MEMBER_TAGS, *_ITEM_TAGS, "tool-args")
_VALUE_TAG = "tool-arg-value"
_TOOL_RULE = re.compile(r"(?:\w+-)?tool-(?:calls-)?(\d+)(?:-in-\w+)?")


@dataclass(frozen=True)
class _Place:
    """What is known of a node from the way to it. llama.cpp's rules do not say it all."""

    # The parameters of the tool whose call it is in, and the schema of the value at hand.
    tool: dict[str, Any] = field(default_factory=dict)
    wanted: dict[str, Any] = field(default_factory=dict)
    is_arguments: bool = False

    @property
    def key(self) -> tuple[int, int, bool]:
        return (id(self.tool), id(self.wanted), self.is_arguments) if self.wanted else (0, 0, False)

    @property
    def choices(self) -> list[str]:
        """The texts that the value may be, if it may not be any."""
        choices = choices_of(self.wanted)
        return choices if all(isinstance(each, str) for each in choices) else []


class Grammar:
    """Builds one grammar from one or more parsers' rules.

    `tools` are the parameters of those that the rules know. `json_rule` gives the rule for a schema.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        tools: Sequence[dict[str, Any]],
        json_rule: Callable[[dict[str, Any]], str],
    ) -> None:
        self._vocabulary = vocabulary
        self._tools = tools
        self._json_rule = json_rule
        self._names: dict[object, str] = {}
        self._lines: list[str] = []
        self._nodes: list[ParserNode] = []
        self._named: dict[str, int] = {}
        self._call_ends: set[str] = set()
        # Ends of calls that the parser sees only if no blank comes first.
        self._tight_ends: tuple[str, ...] = ()
        self._answer = ""
        self._waiting: list[tuple[str, int, _Place]] = []

    def whole(self, alternatives: Sequence[Rules], schema: dict[str, Any] | None = None) -> str:
        """With a `schema`, the last of the rules are those for an answer that follows it."""
        starts = []
        for rules in alternatives:
            self._nodes = rules.nodes
            self._named = {each.text: index for index, each in enumerate(rules.nodes) if each.kind == "rule"}
            closers = [
                each.parts[0] for each in rules.nodes if each.kind == "tag" and each.text == "tool-close"
            ]
            self._call_ends = {text.strip() for each in closers for text in self._spellings(each)}
            ahead = (rules.nodes[each].parts[0] for each in closers if rules.nodes[each].kind == "before")
            self._tight_ends = tuple(text for each in ahead for text in self._spellings(each))
            # Some parsers take any answer, whatever they are told.
            is_unaware = rules is alternatives[-1] and all(each.kind != "schema" for each in rules.nodes)
            self._answer = self._defined(self._json_rule(schema)) if schema is not None and is_unaware else ""
            # Where a call may come instead, the parser takes the JSON for prose, and would show its fence.
            if len(alternatives) > 1:
                self._nodes = [_unfenced(each) for each in rules.nodes]
            starts.append(self._expression(rules.root, _Place()))
            while self._waiting:
                name, index, place = self._waiting.pop()
                self._lines.append(f"{name}: {self._expression(index, place)}")
        # JSON that has nothing before it begins at once.
        has_parts = any(
            each.text in ("reasoning", "tool-name") for rules in alternatives for each in rules.nodes
        )
        gap = _GAP if has_parts else _NOTHING
        return "\n".join((f"start: {' | '.join(starts)}", *self._lines, "ANY: /(?s:.*)/", f"gap: {gap}"))

    def _expression(self, index: int, place: _Place) -> str:
        """A sequence. Free text in it takes the literal that follows with it."""
        items, parts = self._joined(index), []
        for position, item in enumerate(items):
            following = items[position + 1] if position + 1 < len(items) else None
            if isinstance(item, str):
                parts.append(self._literal(item))
            elif (
                item.kind == "space" and isinstance(following, str) and following.startswith(self._tight_ends)
            ):
                continue
            elif item.kind != "until":
                parts.append(self._single(item, place))
            else:
                ends = [text for each in item.parts for text in self._spellings(each)]
                end = next(
                    (each for each in ends if isinstance(following, str) and following.startswith(each)), ""
                )
                parts.append(self._text_through(end, ends, place) if end else self._text_before(ends))
                if isinstance(following, str):
                    items[position + 1] = following.removeprefix(end)
        return " ".join(parts) or _NOTHING

    def _joined(self, index: int) -> list[ParserNode | str]:
        """The steps of a sequence, with literals in a row as one."""
        items: list[ParserNode | str] = []
        for is_literal, run in itertools.groupby(
            self._steps(index), lambda each: each.kind in ("literal", "token")
        ):
            steps = list(run)
            items += ["".join(each.text for each in steps)] if is_literal else steps
        return items

    def _steps(self, index: int) -> Iterator[ParserNode]:
        node = self._nodes[index]
        is_unchecked = node.text == _VALUE_TAG and node.parts and self._nodes[node.parts[0]].kind == "until"
        is_plain_tag = node.kind == "tag" and node.text not in _PLACE_TAGS and not is_unchecked
        is_free_text = node.kind == "rule" and self._nodes[node.parts[0]].kind in (
            "until",
            "token",
            "literal",
        )
        if node.kind == "tag" and node.text == "tool-open":
            # Free text after "to=" would hide the other recipients from the lexer. It is the tool's name.
            for before, step in itertools.pairwise([node, *self._steps(node.parts[0])]):
                is_recipient = step.kind == "until" and before.text.endswith(" to=")
                yield (
                    ParserNode("literal", [], self._name_in(index, ["tool-name"]), 0, 0)
                    if is_recipient
                    else step
                )
        elif node.kind == "sequence" or is_plain_tag or is_free_text:
            for part in node.parts:
                yield from self._steps(part)
        # What the parser only looks ahead at is written by a later step.
        elif node.kind not in ("before", "not_before"):
            yield node

    def _single(self, node: ParserNode, place: _Place) -> str:
        match node.kind:
            case "choice":
                parts = [
                    each for each in node.parts if not any(map(_is_unwanted, self._steps(each)))
                ] or node.parts
                return f"({' | '.join(self._expression(each, place) for each in parts) or _NOTHING})"
            case "repeat":
                return f"({self._expression(node.parts[0], place)}){_times(node)}"
            case "rule":
                return self._rule(node, place)
            case "tag":
                return self._tagged(node, place)
            case "through":
                return self._through(node, place)
            case "schema":
                return self._defined(self._json_rule(_schema(node, place)))
            case "written_as":
                return self._written_as(node, place)
            case "characters" if node.text == ANY_NAME:
                return self._other_name(list(properties_of(place.tool, place.tool)))
        return _simple(node)

    def _rule(self, node: ParserNode, place: _Place) -> str:
        """Rules are written later, since they may refer to themselves."""
        if (found := _TOOL_RULE.fullmatch(node.text)) and int(found[1]) < len(self._tools):
            place = _Place(self._tools[int(found[1])], self._tools[int(found[1])])
        elif node.text == "gemma4-value" and (scalar := self._gemma_scalar(place)):
            return scalar
        elif "tool-" not in node.text and not place.choices:
            place = _Place()
        key = (id(node), place.key)
        if key not in self._names:
            self._names[key] = f"rule{len(self._names)}"
            self._waiting.append((self._names[key], node.parts[0], place))
        return self._names[key]

    def _gemma_scalar(self, place: _Place) -> str:
        """Gemma's rules take any value for a scalar. But for strings, it writes them as JSON does."""
        types = set(map(str, types_of(place.wanted)))
        if types and types <= {"number", "integer", "boolean", "null"}:
            return self._defined(self._json_rule(in_full(place.wanted, place.tool)))
        if types - {"null"} == {"string"}:
            string = self._rule(
                self._nodes[self._named["gemma4-string"]], place if place.choices else _Place()
            )
            return f"({string} | {self._literal('null')})" if "null" in types else string
        return ""

    def _tagged(self, node: ParserNode, place: _Place) -> str:
        [part] = node.parts
        if node.text in _TEXT_TAGS:
            if any(each.kind == "schema" for each in self._steps(part)):
                return self._expression(part, place)
            return f"gap {self._answer}" if node.text == "content" else "gap"
        if node.text == _VALUE_TAG:
            return self._defined(self._json_rule(in_full(place.wanted, place.tool)))
        if node.text == "tool-args":
            return self._expression(part, replace(place, is_arguments=True))
        if node.text in _ITEM_TAGS:
            return self._expression(part, _Place(place.tool, items_of(place.wanted, place.tool)))
        others = other_properties(place.wanted, place.tool) if node.text == "tool-arg" else None
        wanted = properties_of(place.wanted, place.tool).get(self._name_in(part, _NAME_TAGS), others or {})
        return self._expression(part, _Place(place.tool, wanted))

    def _other_name(self, names: Sequence[str]) -> str:
        """Any name but these, whose values have schemas of their own. It is spelled a character at a time."""
        starts = {"", *(each[:end] for each in names for end in range(len(each) + 1))}
        following: dict[str, dict[str, str]] = {each: {} for each in starts}
        for start in sorted(starts, key=lambda each: (-len(each), each)):
            taken = "".join(rf"\x{{{ord(each):x}}}" for each in following[start]) + ("" if start else r"\s")
            ways = [
                f"{json.dumps(each, ensure_ascii=False)} {rule}" for each, rule in following[start].items()
            ]
            ways.append(f"/{ANY_NAME[:-1]}{taken}]/ /{ANY_NAME}/*")
            rule = self._defined(" | ".join(ways if not start or start in names else [*ways, _NOTHING]))
            following[start[:-1]][start[-1:]] = rule
        return rule

    def _name_in(self, index: int, tags: Sequence[str]) -> str:
        node = self._nodes[index]
        if node.kind == "tag" and node.text in tags:
            return next(iter(self._spellings(index)), "")
        parts = node.parts if node.kind in ("sequence", "tag", "choice") else ()
        return next(filter(None, (self._name_in(each, tags) for each in parts)), "")

    def _through(self, node: ParserNode, place: _Place) -> str:
        content = self._nodes[node.content]
        is_prose = content.kind == "tag" and content.text in _TEXT_TAGS
        ends = [
            (text, rest)
            for end, rest in zip(node.parts, node.rests, strict=True)
            for text in self._spellings(end)
        ]
        ways = [
            (self._literal(end) if is_prose else self._text_through(end, [each for each, _ in ends], place))
            + f" {_NOTHING if rest is None else self._expression(rest, place)}"
            for end, rest in ends
        ]
        return f"({' | '.join(ways)}){'' if node.least else '?'}"

    def _written_as(self, node: ParserNode, place: _Place) -> str:
        """The parser takes more here than a model is to write."""
        if node.text in self._named:
            return self._rule(self._nodes[self._named[node.text]], place)
        if re.fullmatch(r'"(?:[^"\\]|\\["\\nrt])*"', node.text):
            return self._literal(json.loads(node.text))
        return self._expression(node.parts[0], place) if node.text else _NOTHING

    def _text_through(self, end: str, ends: Sequence[str], place: _Place) -> str:
        """Free text, and then `end`."""
        if place.choices:
            return f"({' | '.join(self._literal(each + end) for each in place.choices)})"
        first = self._vocabulary.split(end)[0]
        head = "" if first in self._vocabulary.marks else first
        banned = [each for each in ends if each != head and each not in head]
        if head.startswith("\n"):
            # A model that forgets to close an argument would close its call within the value.
            banned += [f"\n{each[:-1]}" for each in self._call_ends if each.startswith("</")]
        lexeme = self._defined(
            f"(ANY {json.dumps(head)}){_without(banned)}" if head else f"ANY{_without(banned)}", "T"
        )
        if head == end:
            return self._defined(lexeme, options="[lazy]")
        return f"{lexeme} {self._literal(end.removeprefix(head))}"

    def _text_before(self, ends: Sequence[str]) -> str:
        """Free text whose end cannot be told from here, so it has no character that an end starts with."""
        firsts = (self._vocabulary.split(each)[0] for each in ends)
        banned = [*ends, *(each[0] for each in firsts if each not in self._vocabulary.marks)]
        return self._defined(f"ANY{_without(banned)}", "T")

    def _literal(self, text: str) -> str:
        """A token that ends the reply is left to the model, which may choose it once the rest is there."""
        vocabulary, symbols = self._vocabulary, []
        for part in vocabulary.split(text):
            if (token := vocabulary.marks.get(part)) is None:
                symbols += [json.dumps(each, ensure_ascii=False) for each in part]
            elif token not in vocabulary.ends:
                symbols.append(f"<[{token}]>")
        return self._defined(" ".join(symbols)) if symbols else _NOTHING

    def _spellings(self, index: int) -> list[str]:
        """The texts that a node of literals and choices stands for."""
        node = self._nodes[index]
        if node.kind in ("literal", "token"):
            return [node.text]
        if node.kind not in ("choice", "sequence", "tag", "written_as"):
            return []
        parts = [self._spellings(each) for each in node.parts]
        ways = itertools.chain(*parts) if node.kind == "choice" else map("".join, itertools.product(*parts))
        return list(ways)

    def _defined(self, body: str, prefix: str = "rule", options: str = "") -> str:
        if (key := (body, options)) not in self._names:
            self._names[key] = f"{prefix}{len(self._names)}"
            self._lines.append(f"{self._names[key]}{options}: {body}")
        return self._names[key]


def _simple(node: ParserNode) -> str:
    if (node.kind, node.text) == ("characters", "[^:}]"):
        # Gemma's bare key. After a quote, its parser would wait for the closing one.
        return r"""/[^:}"'\s][^:}]*/"""
    if node.kind == "characters":
        inner = re.sub(r"\\.|[\[/&~\s]", _escaped, node.text[1:-1])
        return f"/[{inner}]{_times(node)}/"
    if node.kind == "quoted":
        return rf"/([^{node.text}\\]|\\[{node.text}\\\/bfnrt]|\\u[0-9a-fA-F]{{4}})*/"
    return {"space": "gap", "any": "/(?s:.)/"}[node.kind]


def _escaped(found: re.Match[str]) -> str:
    return found[0] if len(found[0]) > 1 else rf"\x{ord(found[0]):02x}"


def _schema(node: ParserNode, place: _Place) -> dict[str, Any]:
    # Each type in a list of types is a node without a source.
    if not node.text:
        return in_full(place.wanted, place.tool)
    schema = in_full(json.loads(node.text), json.loads(node.document))
    if not place.is_arguments:
        return schema
    takes_none = {"additionalProperties": False} if schema.get("properties") == {} else {}
    return {"type": "object"} | takes_none | schema


def _times(node: ParserNode) -> str:
    return f"{{{node.least},{'' if node.most < 0 else node.most}}}"


def _without(texts: Sequence[str]) -> str:
    return f" & ~(ANY ({' | '.join(map(json.dumps, texts))}) ANY)" if texts else ""


def _is_unwanted(node: ParserNode) -> bool:
    """A fence around JSON, which would be dropped again, a tool that is not on offer, or Python for JSON."""
    return (node.kind, node.text) in (
        ("literal", "```json"),
        ("rule", "tool-undeclared"),
        ("written_as", "unwritten"),
    )


def _unfenced(node: ParserNode) -> ParserNode:
    return (
        ParserNode("sequence", [], "", 0, 0)
        if node.kind == "literal" and node.text in ("```json", "```")
        else node
    )
