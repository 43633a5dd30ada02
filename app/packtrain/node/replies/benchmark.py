"""Times the loaded model."""

import secrets
import statistics

from msgspec import Struct

from packtrain.node.loading.loaded_model import LoadedModel
from packtrain.protocol.runner import ChatMessage, Done, Generate
from packtrain.protocol.sampling import Sampling

QUESTION = "Write a long story about a mule."
# Ordinary prose, since a tunnel would compress a few repeated words far better than any real prompt.
PASSAGE = """
The road over the pass was closed for most of the winter, so the village ordered everything in autumn and
hoped that nobody had forgotten salt. When snow came early, a driver with thirty years of practice took
six animals up before dawn, carrying flour, lamp oil, letters, medicine and a new bell for the school.
They walked slowly past the old mine, stopped twice to rest, crossed a narrow bridge one at a time, and
reached the first houses just as people began to light their evening fires. Children ran out to count the
boxes, while their parents argued about prices, weather, taxes and whether spring would bring a better
way through.
"""
FILLER = PASSAGE.split()
# For the chat template's own tokens.
TEMPLATE_ROOM = 100
SAMPLE_WORDS = 40


class Timings(Struct, frozen=True):
    """How fast a loaded model read a prompt and wrote a reply."""

    prompt_tokens: int
    prompt_tokens_per_s: float
    # Through tunnels. A model that runs on one computer has none.
    prompt_bytes: int
    tokens: int
    tokens_per_s: float
    bytes_per_token: float
    round_trips_per_token: float


def filler(words: int) -> str:
    """A text to time a prompt with. It starts differently each time, so that no context already holds it."""
    return " ".join([str(secrets.randbelow(10**6)), *(FILLER[n % len(FILLER)] for n in range(words))])


async def time_model(
    model: LoadedModel, prompt_tokens: int, tokens: int, repeats: int, *, learn: bool = True
) -> Timings:
    """Times replies and a prompt. With `learn`, later predictions are corrected by what it finds."""
    plan = model.require_runner().model.plan

    async def reply(prompt: str, length: int) -> Done:
        request = Generate((ChatMessage("user", prompt),), Sampling(0, max_tokens=length, endless=True))
        return next(each for each in await model.generate_once(request) if isinstance(each, Done))

    # The first reply also builds graphs and touches pages.
    await reply(QUESTION, 2)
    replies = [await reply(QUESTION, tokens) for _ in range(repeats)]
    middle = statistics.median_low(each.tokens_per_s for each in replies)
    typical = next(each for each in replies if each.tokens_per_s == middle)
    # Tokenizers differ, so a short sample says how many words make the prompt.
    sample, longer = [await reply(" ".join(FILLER[:words]), 1) for words in (1, 1 + SAMPLE_WORDS)]
    per_word = (longer.prompt_tokens - sample.prompt_tokens) / SAMPLE_WORDS
    room = plan.options.context_length * 3 // 4 - TEMPLATE_ROOM
    prompt = await reply(filler(max(1, int(min(prompt_tokens, room) / per_word))), 1)
    for done in (typical, prompt) if learn else ():
        model.learn_from(done)
    read, steps = prompt.prompt_tokens - prompt.reused_tokens, max(typical.tokens - 1, 1)
    return Timings(
        read,
        read / prompt.first_token_s,
        prompt.prompt_bytes,
        typical.tokens,
        typical.tokens_per_s,
        typical.reply_bytes / steps,
        typical.round_trips / steps,
    )
