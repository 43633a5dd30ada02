"""From messages to tokens, with the model's own template."""

import bisect
import functools
import itertools
import math
import re
import secrets
from collections.abc import Callable, Collection, Sequence

from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.template import Template

# isort: split
import llama_cpp

from packtrain.chat_format.reasoning import left_open
from packtrain.errors import PacktrainError
from packtrain.protocol.runner import (
    ChatMessage,
    Generate,
    Piece,
    PromptInfo,
    RejectedError,
    RequestPart,
    Tool,
)

_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN

# Shares of the context. Trimming well below the limit lets the next turns reuse what was read.
TRIM_ABOVE, TRIM_TO = 0.75, 0.5
# Far above what any text averages.
MOST_CHARACTERS_A_TOKEN = 64
# A long text is counted in pieces, as tokenizers slow down on long runs. A cut may add a few tokens.
PIECE_CHARACTERS, TOKENS_A_CUT = 8192, 16
SAMPLES, SAMPLE_CHARACTERS = 32, 128
# The least that a template puts around a message or a call.
WRAPPING_CHARACTERS = 8

_template = functools.lru_cache(maxsize=1)(Template)


class _TooLongError(RejectedError):
    def __init__(self, length: str, context: int, needed_tokens: int = 0) -> None:
        remedy = "shorten the message, or load the model with a longer context"
        super().__init__(
            f"{length} and the context holds {context:,} tokens", remedy, "context", needed_tokens
        )


def _longest_context(llama: EngineModel, request: Generate) -> int:
    return max(llama.n_ctx(), request.longest_context)


def fitted_prompt(llama: EngineModel, request: Generate) -> tuple[list[int], PromptInfo]:
    """The tokens of the chat and of the reply so far, fitted to the context."""
    begun = request.reply_start
    tokens, opening, dropped = (
        _trimmed_prompt(llama, request) if request.may_trim else (*_whole_prompt(llama, request), 0)
    )
    if not tokens:
        raise PacktrainError("The model's chat template gave no text", "try another model")
    length, longest = len(tokens) + len(begun), _longest_context(llama, request)
    size = f"The message {'and its reply are' if begun else 'is'} {length:,} tokens long"
    if length >= longest:
        raise _TooLongError(size, longest)
    if (needed := longest if dropped else length + 1) > llama.n_ctx():
        raise _TooLongError(size, llama.n_ctx(), needed)
    return [*tokens, *begun], PromptInfo(len(tokens), llama.n_ctx(), dropped, (Piece("reasoning", opening),))


def _trimmed_prompt(llama: EngineModel, request: Generate) -> tuple[list[int], str, int]:
    """Without the oldest turns if they leave no room. The system prompt stays."""
    context, begun = _longest_context(llama, request), request.reply_start
    system = [each for each in request.messages[:1] if each.role == "system"]
    turns = request.messages[len(system) :]
    most = max(0, len(turns) - 1) // 2

    @functools.cache
    def without(dropped: int) -> tuple[list[int], str]:
        return _prompt(llama, [*system, *turns[2 * dropped :]], request)

    def length(dropped: int) -> float:
        try:
            return len(without(dropped)[0])
        except _TooLongError:
            if dropped == most:
                raise
            return math.inf

    earlier = request.earlier
    dropped = min(earlier.dropped_turns, most) if earlier and earlier.context_tokens == context else 0
    # A reply that is taken up again must see what it saw before, for as long as that fits.
    if length(dropped) + len(begun) >= context * (1 if begun else TRIM_ABOVE):
        room = context * TRIM_TO - len(begun)
        dropped = bisect.bisect_left(range(most), True, dropped, key=lambda n: length(n) <= room)
        # The turn just before is worth a shorter reply.
        if not begun and dropped == most > 0 and length(most - 1) < context * TRIM_ABOVE:
            dropped -= 1
    return *without(dropped), dropped


def template_of(llama: EngineModel) -> Template:
    ends = (_text_of(llama, token) for token in (llama.token_bos(), llama.token_eos()))
    return _template(llama.metadata.get("tokenizer.chat_template"), *ends)


def check_token_ids(llama: EngineModel, tokens: Collection[int], bad_part: RequestPart) -> None:
    if tokens and not 0 <= min(tokens) <= max(tokens) < llama.n_vocab():
        raise RejectedError(
            f"This model's token ids run from 0 to {llama.n_vocab() - 1}", "use those", bad_part
        )


def _whole_prompt(llama: EngineModel, request: Generate) -> tuple[list[int], str]:
    prompt = request.prompt
    if isinstance(prompt, tuple):
        check_token_ids(llama, prompt, "prompt")
        return list(prompt), ""
    if prompt is None:
        return _prompt(llama, request.messages, request)
    _refuse_if_oversized(llama, request, len(prompt), lambda: prompt)
    return _with_bos(llama, _tokenize(llama, prompt)), ""


def _refuse_if_oversized(
    llama: EngineModel, request: Generate, characters: int, render: Callable[[], str]
) -> None:
    """Tokenizes little more than the context holds, since megabytes would hold up everybody else."""
    context = _longest_context(llama, request)
    if characters > context * MOST_CHARACTERS_A_TOKEN or (
        # Only what the template keeps counts: many leave out the reasoning of earlier turns.
        characters > PIECE_CHARACTERS and _overflows(llama, render(), context)
    ):
        raise _TooLongError(f"The message is about {characters:,} characters long", context)


def _overflows(llama: EngineModel, text: str, context: int) -> bool:
    """True only if that is certain. A sample spares the usual request the count."""
    starts = range(0, len(text), len(text) // SAMPLES + 1)
    sample = "".join(text[start : start + SAMPLE_CHARACTERS] for start in starts)
    if len(_tokenize(llama, sample)) * len(text) <= context * len(sample):
        return False
    pieces = (text[start : start + PIECE_CHARACTERS] for start in range(0, len(text), PIECE_CHARACTERS))
    counts = (len(_tokenize(llama, piece)) - TOKENS_A_CUT for piece in pieces)
    return any(total > context for total in itertools.accumulate(counts))


def _characters(messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> int:
    return sum(
        WRAPPING_CHARACTERS + size
        for size in itertools.chain(
            (len(each.content) + len(each.reasoning) for each in messages),
            (len(call.name) + len(call.arguments) for each in messages for call in each.calls),
            (len(each.name) + len(each.description) + len(each.parameters) for each in tools),
        )
    )


def _prompt(llama: EngineModel, messages: Sequence[ChatMessage], request: Generate) -> tuple[list[int], str]:
    tools = request.tools.offered if request.tools else ()
    render = functools.partial(
        template_of(llama).render, messages, tools, reasoning=request.sampling.effort != "none"
    )
    _refuse_if_oversized(llama, request, _characters(messages, tools), render)
    # Control tokens typed in a message are cut in two at a marker, so the tokenizer sees only text there.
    marker = secrets.token_hex(16)
    text = render(protect=lambda text: _cut_control_tokens(llama, text, marker))
    tokens = [token for part in text.split(marker) for token in _tokenize(llama, part)]
    return _with_bos(llama, tokens), left_open(text)


def _with_bos(llama: EngineModel, tokens: list[int]) -> list[int]:
    bos = llama.token_bos()
    return (
        [bos, *tokens] if llama_cpp.llama_vocab_get_add_bos(llama.vocab) and tokens[:1] != [bos] else tokens
    )


def _cut_control_tokens(llama: EngineModel, text: str, marker: str) -> str:
    found = set(_tokenize(llama, text))
    control = [token for token in found if llama_cpp.llama_vocab_get_attr(llama.vocab, token) & _CONTROL]
    if not control:
        return text
    pattern = "|".join(re.escape(_text_of(llama, token)) for token in control)
    return re.sub(pattern, lambda match: match[0][:1] + marker + match[0][1:], text)


def _tokenize(llama: EngineModel, text: str) -> list[int]:
    return llama.tokenize(text.encode(), add_bos=False, special=True)


def _text_of(llama: EngineModel, token: int) -> str:
    return llama.piece(token, special=True).decode(errors="replace") if token >= 0 else ""
