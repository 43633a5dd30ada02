"""What is too long for the context is refused before much of it is tokenized."""

import contextlib

import pytest

from packtrain.engine.native.model import EngineModel
from packtrain.engine.runner import prompt
from packtrain.engine.runner.prompt import fitted_prompt
from packtrain.protocol.runner import ChatMessage, Generate, RejectedError, Tool, ToolCall, Tools
from packtrain.protocol.sampling import Sampling
from tests.support.random_models import write_random_model

CONTEXT = 32_768
HI = ChatMessage("user", "Hi")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_random_model(tmp_path_factory.mktemp("model") / "Mule.gguf", context=CONTEXT, layers=1)
    with contextlib.closing(
        EngineModel(str(path), devices=[], n_ctx=CONTEXT, n_threads=1, verbose=False)
    ) as llama:
        yield llama


@pytest.fixture
def llama(model, monkeypatch):
    """`tokenized` has the length of each text that it was given."""
    tokenize, model.tokenized = model.tokenize, []

    def counted(text, **options):
        model.tokenized.append(len(text))
        return tokenize(text, **options)

    monkeypatch.setattr(model, "tokenize", counted)
    return model


def whole(*messages, **fields):
    return Generate(messages, Sampling(), may_trim=False, **fields)


def calling(*calls):
    return ChatMessage("assistant", "", calls)


PLACES = {
    "content": lambda text: whole(ChatMessage("user", text)),
    "a chat's message": lambda text: Generate((ChatMessage("user", text),), Sampling()),
    "many messages": lambda text: whole(*[ChatMessage("user", text[: len(text) // 10_000])] * 10_000),
    "description": lambda text: whole(HI, tools=Tools((Tool("now", text, "{}"),))),
    "parameters": lambda text: whole(HI, tools=Tools((Tool("now", "", f'{{"title": "{text}"}}'),))),
    "arguments": lambda text: whole(HI, calling(ToolCall("1", "now", f'{{"a": "{text}"}}')), HI),
    "calls": lambda text: whole(HI, calling(*[ToolCall("1", text[:128], "{}")] * (len(text) // 128)), HI),
    "prompt": lambda text: whole(prompt=text),
}


@pytest.mark.parametrize("characters", [7_600_000, 30 * CONTEXT, 4 * CONTEXT])
@pytest.mark.parametrize("place", PLACES)
def test_oversized_text_is_refused_wherever_it_is(llama, place, characters):
    with pytest.raises(RejectedError, match="context holds 32,768") as refusal:
        fitted_prompt(llama, PLACES[place]("X" * characters))
    assert refusal.value.bad_part == "context"
    assert sum(llama.tokenized) < 4 * CONTEXT


def test_a_chat_goes_on_after_an_oversized_message(llama):
    messages = (ChatMessage("user", "mule " * 1_500_000), ChatMessage("assistant", ""), HI)
    _, info = fitted_prompt(llama, Generate(messages, Sampling()))
    assert info.dropped_turns == 1
    assert sum(llama.tokenized) < 8 * CONTEXT


def test_a_suspect_text_that_just_fits_is_taken(llama, monkeypatch):
    # Tiny samples have many cuts, so they make it seem too long.
    monkeypatch.setattr(prompt, "SAMPLES", 2)
    monkeypatch.setattr(prompt, "SAMPLE_CHARACTERS", 1)
    # Letters take a token each here.
    assert len(fitted_prompt(llama, whole(prompt="X" * (CONTEXT - 5)))[0].tokens) >= CONTEXT - 5


def test_what_the_template_leaves_out_is_not_held_against_a_request(llama):
    thought = ChatMessage("assistant", "Yes", reasoning="mule " * 2 * CONTEXT)
    assert len(fitted_prompt(llama, whole(HI, thought, HI))[0].tokens) < 1000


@pytest.mark.parametrize(("letters", "needed"), [(CONTEXT + 50, CONTEXT + 50), (3 * CONTEXT, 0)])
def test_a_refusal_says_what_would_do_if_the_context_may_grow_that_far(llama, letters, needed):
    with pytest.raises(RejectedError) as refusal:
        fitted_prompt(llama, whole(prompt="X" * letters, longest_context=2 * CONTEXT))
    assert refusal.value.needed_tokens == pytest.approx(needed, abs=5)
