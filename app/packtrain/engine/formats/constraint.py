"""Holds a reply to its JSON schema, and its tool calls to their format.

llguidance does it, not the engine's own grammars: it bounds its work and reports what it cannot do, where
those may abort the process.
"""

import ctypes
import functools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from packtrain.engine.formats.grammar import MOST_BLANKS, Grammar
from packtrain.engine.formats.parsing import Parsing
from packtrain.engine.formats.schemas import closed, spelled_out
from packtrain.engine.formats.template import Rendered
from packtrain.engine.formats.vocabulary import CUT, Vocabulary
from packtrain.engine.native.chat import NativeParser

# isort: split
import llama_cpp
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from packtrain.protocol.runner import Generate, RejectedError, RequestPart, Tools
from packtrain.units import MB

COMPILE_DEADLINE_S = 10.0
COMPILE_STACK = 128 * MB

_LIMITS = LLParserLimits(verbose_errors=False)
# Given free white space, a weak model writes nothing else.
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,
}
_MANY_BLANKS = re.compile(rf"(\s\s)\s{{{MOST_BLANKS - 1},}}")
# No format has these within a call.
_TEXT_MARKS = ("<think>", "</think>", "<tool_response>", "</tool_response>")
_starting_thread, _making_tokenizer = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class _Wanted:
    """All that a grammar depends on. An agent asks for the same one in every turn."""

    vocabulary: Vocabulary
    # A quick answer would tell that another caller has these tools.
    scope: str
    tools: Tools | None
    schema: str
    options: tuple[str, str | None, str]
    parsers: tuple[NativeParser, ...] = field(compare=False)


class Constraint:
    """Keeps one reply to its format. The model is free in reasoning, and in an answer that may be prose.

    The parser tells where that is. Whenever the reply leaves such text, a matcher catches up on its markup.
    """

    def __init__(
        self, vocabulary: Vocabulary, request: Generate, rendered: Rendered, parsing: Parsing
    ) -> None:
        self._vocabulary = vocabulary
        self._parsing = parsing
        self._schema = request.schema and not (request.tools and request.tools.required)
        self._is_forced = bool(request.schema or (request.tools and request.tools.required))
        self._bad_part: RequestPart = "schema" if self._schema else "tools"
        options = request.template_options, request.sampling.effort, rendered.applied.opening
        stops = (vocabulary.marks.get(each) for each in rendered.applied.stops)
        self._ends = vocabulary.ends | {each for each in stops if each is not None}
        self._text_marks = {vocabulary.marks.get(each) for each in _TEXT_MARKS} - vocabulary.controls
        self._tokenizer = _tokenizer(vocabulary)
        self._fresh = self._compiled(
            _Wanted(vocabulary, request.scope, request.tools, request.schema, options, rendered.held_to)
        )
        # There is none while the model is free.
        self._matcher: LLMatcher | None = None
        self._follow(may_drop=False)
        if self._matcher:
            # Some faults show only with the first mask, and a stream should not have begun by then.
            self._mask(self._matcher)

    @property
    def is_complete(self) -> bool:
        return bool(self._matcher and self._matcher.is_stopped())

    @property
    def _must_go_on(self) -> bool:
        parsed = self._parsing.parsed
        return self._is_forced and not (parsed.calls or (self._schema and parsed.answer.strip()))

    def allows(self, token: int) -> bool:
        if token in self._ends:
            return not self._must_go_on and (not self._matcher or self._matcher.is_accepting())
        if not self._matcher:
            return True
        tokens = self._as_matched(self._matcher, token)
        return self._matcher.validate_tokens(tokens) == len(tokens)

    def _as_matched(self, matcher: LLMatcher, token: int) -> list[int]:
        """In a call, a mark such as <think> is text: a file that the model writes may well have one."""
        if token in self._text_marks and self._parsing.parsed.calls and not matcher.validate_tokens([token]):
            return self._tokenizer.greedy_tokenize(self._vocabulary.piece(token).decode())
        return [token]

    def rule_out(self, logits: npt.NDArray[np.float32]) -> None:
        if self._matcher:
            logits[np.frombuffer(self._mask(self._matcher), np.uint8)[: len(logits)] == 0] = -np.inf
        if self._must_go_on and not self.is_complete:
            logits[list(self._ends)] = -np.inf

    def take(self, token: int) -> None:
        """The token that was chosen, once the parser has had it."""
        if self._matcher:
            self._matcher.consume_tokens(self._as_matched(self._matcher, token))
            self._check(self._matcher)
        parsed = self._parsing.parsed
        is_settled = self._matcher and (parsed.calls or (self._schema and parsed.answer.strip()))
        if self._parsing.is_current and not is_settled:
            self._follow(may_drop=True)

    def _follow(self, *, may_drop: bool) -> None:
        parsing = self._parsing
        if (kind := parsing.open_text()) is None:
            return
        # The model has yet to choose. Where calls have no mark, only a tool's name tells one from JSON.
        is_open = not parsing.has_begun or parsing.tail.lstrip().startswith(b"{")
        may_be_prose = kind or (is_open and not parsing.parsed.calls)
        if kind == "reasoning" or (may_be_prose and not self._is_forced):
            self._matcher = None
        elif not self._matcher:
            self._matcher = self._caught_up()
            # The token that ended the reasoning has gone on to something else.
            while self._is_forced and not self._matcher:
                if not (may_drop and parsing.drop_last()):
                    raise RejectedError(
                        "The assistant's words so far do not fit what the reply must be",
                        "change them or leave them out",
                        "messages",
                    )
                self._matcher = self._caught_up()

    def _caught_up(self) -> LLMatcher | None:
        vocabulary, markup = self._vocabulary, self._parsing.input.text
        for span in reversed(self._parsing.parsed.spans):
            if span.kind == "reasoning" or not self._schema:
                markup = markup[: span.start] + markup[span.end :]
        text = markup.decode(errors="ignore")
        for attempt in dict.fromkeys((text, _MANY_BLANKS.sub(r"\1", text))):
            tokens: list[int] = []
            for part in vocabulary.split(attempt):
                if (mark := vocabulary.marks.get(part)) is None:
                    tokens += self._tokenizer.greedy_tokenize(part)
                elif mark not in vocabulary.ends:
                    tokens.append(mark)
            matcher = self._fresh.deep_copy()
            if matcher.try_consume_tokens(tokens) == len(tokens):
                return matcher
            self._check(matcher)
        return None

    def _mask(self, matcher: LLMatcher) -> bytes:
        mask = matcher.compute_logit_bias()
        self._check(matcher)
        return mask

    def _check(self, matcher: LLMatcher) -> None:
        if matcher.is_error():
            raise _refusal(matcher.get_error(), self._bad_part)

    def _compiled(self, wanted: _Wanted) -> LLMatcher:
        # Compiling recurses along a schema's references, further than an ordinary stack allows.
        with _starting_thread:
            usual, thread = threading.stack_size(COMPILE_STACK), ThreadPoolExecutor(1)
            compiling = thread.submit(_matcher_for, wanted)
            threading.stack_size(usual)
        thread.shutdown(wait=False)
        try:
            matcher = compiling.result(COMPILE_DEADLINE_S)
        except (TimeoutError, RecursionError):
            raise _refusal("it takes too long to prepare", self._bad_part) from None
        self._check(matcher)
        return matcher


def _refusal(error: str, bad_part: RequestPart) -> RejectedError:
    cause = error.rpartition("JSON schema: ")[2].partition("\n")[0][:300].rstrip(":")
    return RejectedError(f"The schema cannot be enforced ({cause})", "simplify it", bad_part)


@functools.lru_cache(maxsize=8)
def _matcher_for(wanted: _Wanted) -> LLMatcher:
    """A tool that is not strict takes any value, where its schema is beyond llguidance."""
    deadline, tools = time.monotonic() + COMPILE_DEADLINE_S, wanted.tools or Tools(())
    offered = [each for each in tools.offered if tools.named in ("", each.name)]

    def fault(schema: dict[str, Any], *, strict: bool) -> str:
        if time.monotonic() > deadline:
            raise TimeoutError
        grammar = f"start: {_json_rule(schema, strict=strict)}"
        is_bad, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=_LIMITS)
        return messages[0] if is_bad else ""

    def loosened(schema: dict[str, Any]) -> str:
        kind = {"type": "object"} if schema.get("type") == "object" else {}
        return _json_rule(kind if fault(schema, strict=False) else schema)

    exact: list[tuple[str, RequestPart]] = [(each.parameters, "tools") for each in offered if each.strict]
    for schema, bad_part in [(wanted.schema, "schema"), *exact] if wanted.schema else exact:
        if error := fault(json.loads(schema), strict=True):
            raise _refusal(error, bad_part)
    rules = [each.rules(without=CUT) for each in wanted.parsers]
    parameters = [spelled_out(json.loads(each.parameters)) for each in offered]
    answer = json.loads(wanted.schema) if wanted.schema and not tools.required else None
    for json_rule in (_json_rule, loosened):
        text = Grammar(wanted.vocabulary, parameters, json_rule).whole(rules, answer)
        matcher = LLMatcher(_tokenizer(wanted.vocabulary), text, log_level=0, limits=_LIMITS)
        if not matcher.is_error():
            break
    return matcher


def _json_rule(schema: dict[str, Any], *, strict: bool = False) -> str:
    options = _JSON_STYLE | {"coerce_one_of": not strict, "lenient": not strict}
    return f"%json {json.dumps(closed(schema) | {'x-guidance': options})}"


def _tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    with _making_tokenizer:
        return _made_tokenizer(vocabulary)


@functools.lru_cache(maxsize=1)
def _made_tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    """llguidance's own would also take tokens such as <table> for marks, and keep them out of arguments."""
    llama = vocabulary.llama
    tokens = [llama.piece(each, special=True) for each in range(llama.n_vocab())]
    for each in vocabulary.mark_ids | vocabulary.ends:
        tokens[each] = b"\xff" + tokens[each]
    tokenize = ctypes.cast(llama_cpp.llama_cpp._lib.llama_tokenize, ctypes.c_void_p).value
    make: Any = LLTokenizer.from_llamacpp  # type: ignore[attr-defined]
    # This holds the GIL. Slices would make it several times slower, to speed up masks that are seldom needed.
    tokenizer: LLTokenizer = make(
        tokens=tokens,
        vocab_ptr=llama.vocab,
        tokenize_fptr=tokenize,
        eos_token=sorted(vocabulary.ends),
        slices=[],
    )
    return tokenizer
