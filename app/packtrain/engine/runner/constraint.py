"""Holds a reply to a JSON schema, or to well-formed tool calls.

llguidance does it, not the engine's own grammars: it bounds its work and reports what it cannot do, where
those may abort the process.
"""

import functools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy.typing as npt

from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.prompt import template_of

# isort: split
import llama_cpp
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab
from msgspec.structs import replace

from packtrain.chat_format.call_formats import CallFormat
from packtrain.chat_format.grammar import Grammar
from packtrain.chat_format.reasoning import MARKS
from packtrain.protocol.runner import Generate, RejectedError, RequestPart, Tool
from packtrain.units import MB

# Well within the watchdog's patience.
COMPILE_DEADLINE_S = 10.0
COMPILE_STACK = 128 * MB

_LIMITS = LLParserLimits(verbose_errors=False)


class Constraint:
    """Keeps a reply to its JSON schema or its tool calls, by ruling tokens out."""

    def __init__(self, llama: EngineModel, request: Generate, opening: str) -> None:
        self._llama = llama
        self._scope = request.scope
        self._tokenizer = _tokenizer(llama)
        self._bad_part: RequestPart = "schema" if request.schema else "tools"
        self._deadline = time.monotonic() + COMPILE_DEADLINE_S
        # Compiling recurses along a schema's references, further than an ordinary stack allows.
        usual, thread = threading.stack_size(COMPILE_STACK), ThreadPoolExecutor(1)
        compiling = thread.submit(self._compiled, request, opening)
        threading.stack_size(usual)
        thread.shutdown(wait=False)
        try:
            self._matcher = compiling.result(COMPILE_DEADLINE_S)
        except TimeoutError:
            raise self._refusal("it takes too long to prepare") from None
        self._matcher.consume_tokens(list(request.reply_start))
        # Some faults show only with the first mask, and a stream should not have begun by then.
        self._allowed = self._next_mask()

    def rule_out(self, logits: npt.NDArray[np.float32]) -> None:
        logits[np.frombuffer(self._allowed, np.uint8)[: len(logits)] == 0] = -np.inf

    def ends_with(self, token: int) -> bool:
        """Takes the token that was chosen, and tells whether that completes the reply."""
        self._matcher.consume_token(token)
        self._allowed = self._next_mask()
        return self._matcher.is_stopped()

    def _next_mask(self) -> bytes:
        mask = self._matcher.compute_logit_bias()
        if self._matcher.is_error():
            raise self._refusal(self._matcher.get_error().rpartition("JSON schema: ")[2].partition("\n")[0])
        return mask

    def _refusal(self, cause: str) -> RejectedError:
        return RejectedError(
            f"The schema cannot be enforced ({cause[:300].rstrip(':')})", "simplify it", self._bad_part
        )

    def _compiled(self, request: Generate, opening: str) -> LLMatcher:
        grammar, template, tools = Grammar(self._control_tokens), template_of(self._llama), request.tools
        possible = [mark for mark in MARKS if request.sampling.effort != "none" and mark in template.source]
        answers = []
        if request.schema and not (tools and tools.required):
            answers.append(grammar.json(json.loads(request.schema)))
        if tools:
            own_format = template.own_call_format
            offered = tuple(
                self._enforceable(each) for each in tools.offered if tools.named in ("", each.name)
            )
            # A model that was not taught to call tools does not know when to stop.
            tools = replace(tools, offered=offered, parallel=tools.parallel and bool(own_format))
            may_talk = not (tools.required or request.schema)
            answers.append(grammar.calls(tools, own_format or CallFormat.HERMES, after_text=may_talk))
        text = grammar.whole(f"{grammar.reasoning(opening, possible)} ({' | '.join(answers)})")
        return LLMatcher(self._tokenizer, text, log_level=0, limits=_LIMITS)

    def _enforceable(self, tool: Tool) -> Tool:
        """A tool that is not strict takes any object, if its schema is beyond us."""
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return (
            tool
            if tool.strict or _can_enforce(tool.parameters, self._scope)
            else replace(tool, parameters="{}")
        )

    def _control_tokens(self, text: str) -> dict[str, int]:
        tokens = self._llama.tokenize(text.encode(), add_bos=False, special=True)
        return {
            self._llama.piece(each, special=True).decode(errors="replace"): each
            for each in tokens
            if self._tokenizer.is_special_token(each)
        }


@functools.lru_cache(maxsize=256)
def _can_enforce(schema: str, scope: str) -> bool:
    """`scope` is part of the cache's key, as a quick answer would tell that another caller has this tool."""
    grammar = Grammar(lambda text: {})
    text = grammar.whole(grammar.json(json.loads(schema), strict=False))
    return not LLMatcher.validate_grammar_with_warnings(text, limits=_LIMITS)[0]


@functools.lru_cache(maxsize=1)
def _tokenizer(llama: EngineModel) -> LLTokenizer:
    ends = [each for each in range(llama.n_vocab()) if llama_cpp.llama_vocab_is_eog(llama.vocab, each)]
    return lltokenizer_from_vocab(llama.vocab, eos_token=ends)
