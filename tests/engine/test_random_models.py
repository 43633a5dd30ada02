"""Every kind of model answers the same wherever its tensors are, and whatever its context held before."""

import contextlib

import gguf
import pytest

from packtrain.processes.probe import read_model
from packtrain.protocol.runner import ChatMessage, Generate, Token, text_of
from packtrain.storage.database import Database
from packtrain.storage.remembered import Remembered
from tests.support.computers import Computer
from tests.support.nodes import greedy, load
from tests.support.random_models import KINDS, write_random_model

# With the prompt, this is well past the sliding window.
TOKENS = 48


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """It may use desk and attic."""
    folder = tmp_path_factory.mktemp("pool")
    with contextlib.ExitStack() as stack:
        laptop, *sharers = (
            stack.enter_context(Computer(name, folder / name)) for name in ("laptop", "desk", "attic")
        )
        for each in sharers:
            each.lend_to(laptop)
        yield laptop


def answer(laptop, model, options):
    # What earlier runs took on a busy machine could move the output layer.
    with contextlib.closing(Database(laptop.home.database)) as database:
        Remembered(database).forget("speed seen")
    return laptop.chat(model, "--run-on", "local", *options.split(), tokens=TOKENS)


@pytest.mark.parametrize(("kind", "parts"), [*((kind, 1) for kind in KINDS), ("mixture-of-experts", 3)])
def test_a_split_over_a_sharer_answers_as_a_local_run_does(laptop, tmp_path, kind, parts):
    model = write_random_model(tmp_path / "random.gguf", kind, parts=parts)

    local = answer(laptop, model, "--split local/CPU=1")
    split = answer(laptop, model, "--split local/CPU=1,desk/CPU=1")

    assert [each["layers"] for each in split.one("loaded")["devices"]] == [[0, 1], [2, 3]]
    assert split.text == local.text
    # Logits that are not finite would give one token over and over.
    assert len(set(local.text.split())) > 5


def test_rules_move_the_tensors_and_leave_the_answer_as_it_was(laptop, tmp_path):
    model = write_random_model(tmp_path / "random.gguf", "mixture-of-experts")
    sizes = {each.name: int(each.n_bytes) for each in gguf.GGUFReader(model).tensors}
    experts = sum(size for name, size in sizes.items() if "exps" in name)
    layers = sum(size for name, size in sizes.items() if name.startswith("blk."))
    local = answer(laptop, model, "--split local=1")

    for options, expected in {
        "--split desk=1 --rule exps=local": {"desk/CPU": layers - experts},
        r"--split local=1 --rule blk\.0\..*exps=desk --rule exps=attic": {
            "desk/CPU": experts // 4,
            "attic/CPU": experts * 3 // 4,
        },
    }.items():
        ruled = answer(laptop, model, options)
        weights = {each["id"]: each["memory"]["weights"] for each in ruled.one("loaded")["devices"]}
        assert {name: weights[name] for name in expected} == expected
        assert ruled.text == local.text


@pytest.mark.parametrize("kind", ["sliding-window", "hybrid"])
async def test_later_edited_and_retried_turns_answer_as_a_fresh_context_does(node, tmp_path, kind):
    # With this batch, the window's cache holds 256 tokens: fewer than the first turn.
    await load(node, write_random_model(tmp_path / "random.gguf", kind), batch=32)

    async def reply(*texts, scope=""):
        messages = tuple(ChatMessage(("user", "assistant")[n % 2], text) for n, text in enumerate(texts))
        *received, done = await node.manager.current.generate_once(
            Generate(messages, greedy(12), scope=scope)
        )
        pieces = (piece for each in received if isinstance(each, Token) for piece in each.pieces)
        return text_of(pieces, "answer").strip(), done.reused_tokens

    opening = "a b c d " * 80
    first, _ = await reply(opening)
    second, reused = await reply(opening, first, "e f " * 150)
    assert reused > 320
    conversations = [
        (opening, first, "e f " * 150),  # retried
        (opening, first, "e f " * 149 + "g"),  # edited within the window
        (opening, first, "h i"),  # edited where the window has passed
        (opening,),
    ]
    continued = [(await reply(*each))[0] for each in conversations]
    assert (continued[0], continued[-1]) == (second, first)
    for index, conversation in enumerate(conversations):
        assert await reply(*conversation, scope=str(index)) == (continued[index], 0)


def test_the_seed_decides_every_weight_and_nothing_in_the_header(tmp_path):
    first, again, other = (
        gguf.GGUFReader(write_random_model(tmp_path / f"{name}.gguf", "hybrid", seed=seed))
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )

    assert bytes(first.data) == bytes(again.data)
    assert bytes(first.data[: first.data_offset]) == bytes(other.data[: other.data_offset])
    for ours, theirs in zip(first.tensors, other.tensors, strict=True):
        assert ours.data.tobytes() != theirs.data.tobytes(), ours.name


async def test_heads_that_are_given_for_each_layer_are_counted(tmp_path):
    header = await read_model(write_random_model(tmp_path / "hybrid.gguf", "hybrid", width=256))
    assert header.profile.heads_per_kv == 2
