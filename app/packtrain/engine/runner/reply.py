"""One reply: its prompt, and the choice of each of its tokens."""

import codecs
import math
from typing import TYPE_CHECKING

from msgspec.structs import replace

from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner.prompt import check_token_ids, fitted_prompt
from packtrain.engine.runner.sampler import sampler_for

# isort: split
import llama_cpp

from packtrain.chat_format.call_formats import CALL_MARKS
from packtrain.chat_format.reasoning import is_part_of_mark
from packtrain.chat_format.reply_parser import ReplyParser
from packtrain.errors import PacktrainError
from packtrain.protocol.runner import Ending, Generate, Piece, ReplyEvent, Token
from packtrain.protocol.sampling import Sampling

if TYPE_CHECKING:
    from packtrain.engine.runner.constraint import Constraint


class NotNumbersError(PacktrainError):
    """The logits are not numbers, so the state that led to them is of no use either."""

    def __init__(self) -> None:
        super().__init__(
            "The model computed values that are not numbers",
            "its file or a GPU's driver is faulty, so try another split or download it again",
        )


class Reply:
    """Turns a request into a prompt, and logits into events. It never touches the context's memory.

    Making one may be slow, or raise. Several are made at once, each on a thread, while others are written.
    """

    def __init__(self, llama: EngineModel, request: Generate) -> None:
        if not all(0 <= token < llama.n_vocab() for token in request.reply_start):
            raise PacktrainError(
                "That reply was begun by another model", "ask again instead of continuing it"
            )
        self.request = request
        # The prompt's, and then the reply's.
        self.tokens, self.info = fitted_prompt(llama, request)
        # Where the user's messages begin in `tokens`.
        self.user_starts: list[int] = []
        self.written = 0
        self.ending: Ending | None = None
        self._llama = llama
        opening = self.info.so_far[0].text
        self._constraint = _constraint(llama, request, opening)
        self._biased, self._biases = _biases(llama, request.sampling)
        self._sampler = sampler_for(llama, request)
        # A character can span tokens, also across the point where a reply is taken up again.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._parser = ReplyParser(request.stops, request.tools, is_chat=request.prompt is None)
        so_far = [
            *self._parser.feed(opening),
            *(each for token in request.reply_start for each in self._read(token)),
        ]
        self.info = replace(self.info, so_far=tuple(so_far))

    def choose(self, row: int) -> list[ReplyEvent]:
        """Adds a token, by the logits of that row of the last batch. Sets `ending` if the reply is over."""
        llama, request = self._llama, self.request
        if self._parser.is_over:
            self.ending = "finished"
            return []
        logits = llama.logits(row)
        # Minus infinity is how some models rule a token out. The maximum is not a number if any is not.
        if not math.isfinite(logits.max()):
            raise NotNumbersError
        if self._biased:
            logits[self._biased] += self._biases
        if self._constraint:
            self._constraint.rule_out(logits)
        token = llama_cpp.llama_sampler_sample(self._sampler.sampler, llama.ctx, row)
        if llama_cpp.llama_vocab_is_eog(llama.vocab, token) and not request.sampling.endless:
            self.ending = "finished"
            return []
        self.tokens.append(token)
        self.written += 1
        pieces = self._read(token)
        if self._parser.is_over or (self._constraint and self._constraint.ends_with(token)):
            self.ending = "finished"
        elif self.written == request.sampling.max_tokens:
            self.ending = "max_tokens"
            pieces += self._parser.end()
        elif len(self.tokens) > llama.n_ctx():
            self.ending = "context_full"
        return [Token(token, tuple(pieces))]

    def close(self) -> tuple[Piece, ...]:
        """Ends it, for whatever reason. Returns what it had held back."""
        self._sampler.close()
        return tuple(self._parser.end())

    def _read(self, token: int) -> list[Piece]:
        return self._parser.feed(self._decoder.decode(_shown_piece(self._llama, token, self.request)))


def _constraint(llama: EngineModel, request: Generate, opening: str) -> "Constraint | None":
    tools = request.tools
    if not (request.schema or (tools and (tools.required or any(each.strict for each in tools.offered)))):
        return None
    from packtrain.engine.runner.constraint import Constraint

    return Constraint(llama, request, opening)


def _biases(llama: EngineModel, sampling: Sampling) -> tuple[list[int], list[float]]:
    biases = dict(sampling.logit_bias)
    check_token_ids(llama, biases, "logit_bias")
    return list(biases), list(biases.values())


def _shown_piece(llama: EngineModel, token: int, request: Generate) -> bytes:
    """Control tokens show nothing, except those that set reasoning and tool calls apart."""
    if piece := llama.piece(token):
        return piece
    control = llama.piece(token, special=True)
    text = control.decode(errors="replace")
    return control if is_part_of_mark(text) or (request.tools and text in CALL_MARKS) else b""
