"""What users stored with a released version opens whole."""

import contextlib
import socket
from pathlib import Path

import pytest
from msgspec.structs import asdict

from packtrain.chat.archive import Archive
from packtrain.chat.attachments import Attachment
from packtrain.chat.conversation import Draft, Editing, Parts
from packtrain.models.repositories import HubFile, Variant
from packtrain.node.events import Download
from packtrain.planning.values.plan import Placement, Rule
from packtrain.storage.cache_keys import CacheKeys
from packtrain.storage.database import Database
from packtrain.storage.peers import Peers
from packtrain.storage.remembered import Remembered
from packtrain.storage.settings import read_settings
from packtrain.units import GB
from tests.support.nodes import greedy, last_reply, load, recorded_node
from tests.support.released import released_home, write_released_model
from tests.support.speeds import USUAL_SPEED, set_speed


@pytest.fixture
def model(tmp_path):
    return write_released_model(tmp_path)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def database(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(
            contextlib.closing(Database(released_home(name, tmp_path).database))
        )


@pytest.fixture
def archive(database):
    return Archive(database("laptop"))


def opened(archive, search):
    [entry] = archive.entries(search, 10)
    return archive.open(entry.id)


def has(value, **fields):
    """Later versions may add fields."""
    return asdict(value).items() >= fields.items()


def test_settings_and_downloads(database):
    laptop = database("laptop")
    assert has(
        read_settings(laptop),
        name="laptop",
        last_model="mule",
        library_paths=("/home/ada/模型",),
        rpc_servers=("127.0.0.1:50052",),
        serves_api=True,
        api_for_others=True,
        api_port=17451,
        api_key="throw-away",
    )
    assert has(
        read_settings(database("desk")),
        name="desk",
        share_cpu=True,
        share_memory=2 * GB,
        share_threads=1,
        stay_awake=False,
        list_models=False,
        allow_downloads=True,
        store_limit_bytes=5 * GB,
        idle_unload_s=600,
    )
    [download] = Remembered(laptop).get("downloads under way", tuple[Download, ...])
    assert download.variant == Variant(
        "ada/Mule-GGUF", "0" * 40, (HubFile("Mule-Q8_0.gguf", 1000, "0" * 64),)
    )


def test_old_chats_and_pairings_get_keys_to_the_prompt_cache(database):
    laptop = database("laptop")
    keys, chats = CacheKeys(laptop), [f"chat {each.id}" for each in Archive(laptop).entries()]
    assert len({keys.of(each) for each in chats * 2} - {b""}) == 6
    assert keys.of_computer(desk := Peers(laptop).all()[1].contact)
    assert len(keys.delete(chats[:1])) == 1 and keys.owed()[0][0] == desk


def test_pairings_and_the_introduction(database):
    def peers(name):
        return [
            (each.name, each.lends, each.borrows, each.introduced_by) for each in Peers(database(name)).all()
        ]

    assert peers("laptop") == [("attic", True, False, ()), ("desk", True, False, ())]
    assert peers("desk") == [("attic", False, False, ("laptop",)), ("laptop", False, True, ())]
    assert peers("attic") == [("desk", False, True, ("laptop",)), ("laptop", False, True, ())]


def test_an_introduced_lender_is_kept_for_its_introducer(database):
    attic, laptop = Peers(database("desk")).all()
    assert attic.lends_for == (laptop.certificate,)


def test_the_list_of_chats(archive):
    entries = archive.entries("", 10)
    assert [each.title for each in entries] == [
        "Count for me.",
        "Survive a crash.",
        "Never sent",
        "Trip: 京都/Αθήνα",
        "A full context",
        "Open the thought for me.",
    ]
    assert entries[0].changed_at == pytest.approx(1798908019.509, abs=0.001)


def test_versions_attachments_options_and_drafts(archive):
    chat, draft = opened(archive, "CRÈME")
    assert draft == Draft(
        "One more thing 🍞", (Attachment("todo.txt", "hay"),), Editing(1, "And back by bus?")
    )
    assert opened(archive, "never")[1] == Draft("Never sent")
    assert chat.system == "Be brief."
    assert has(chat.sampling, temperature=0.2, seed=7, max_tokens=64, top_k=20, top_p=0.9, min_p=0.1)
    assert has(
        chat.sampling, reasoning=False, presence_penalty=0.5, frequency_penalty=0.25, repeat_penalty=1.1
    )

    assert has(chat.sampling.for_runner(), effort="none", temperature=0.2, top_k=20)

    def said(chat):
        return [(each.prompt, each.parts().reasoning, each.parts().answer) for each in chat.exchanges]

    first = ("Plan a trip to 京都.", "Hmm", "  a")
    assert said(chat) == [first, ("And back by train?", "Hmm", "  a b")]
    assert said(chat.with_version(1, 0)) == [first, ("And back?", "Hmm", " ")]
    assert said(chat.with_version(0, 1)) == [("Plan a trip to Αθήνα.", "Hmm", "  a b c")]
    files = (Attachment("prices.csv", "item;price\ncrème;4 €\n"), Attachment("заметки.md", "```\ncode\n```"))
    assert chat.exchanges[0].attachments == chat.with_version(0, 1).exchanges[0].attachments == files
    last = chat.exchanges[1]
    assert has(last, model="mule", model_id="", tokens=(259, 260, 261, 262, 263, 264), version=1)
    assert has(last.done, ending="max_tokens", tokens=6, prompt_tokens=168, reused_tokens=151)
    assert has(last.done, first_token_s=0.006338925000136442, tokens_per_s=8451.18510807694)
    assert last.reasoning_s == 5.273900001157017e-05


def test_how_replies_began_and_ended(archive):
    thought, refused = opened(archive, "thought")[0].exchanges
    assert (thought.parts().reasoning, thought.parts().answer) == ("Well", "  a")
    assert refused.is_unfinished and refused.problem.startswith("The message is 1,224 tokens long")
    recovered, finished = opened(archive, "crash")[0].exchanges
    assert recovered.notes == (
        "Packtrain's runner process was killed, so the reply went on with this computer.",
    )
    assert not finished.is_unfinished
    full, _ = opened(archive, "full context")
    assert (full.exchanges[-1].done.ending, full.first_read(), full.context_used()) == ("context_full", 2, 1)


async def test_choices_hold_and_the_unfinished_reply_goes_on(tmp_path, model, monkeypatch, closed_port):
    home = released_home("laptop", tmp_path, ports={"desk": closed_port, "attic": closed_port})
    set_speed(home, USUAL_SPEED)
    monkeypatch.chdir(tmp_path)
    async with recorded_node(home) as node:
        assert list(node.models.library.recent_files()) == [Path("mule.gguf")]
        assert node.placements.last_choice((await node.models.open(str(model))).header) == Placement(
            split=(("desk/CPU", 3), ("attic/CPU", 1)),
            rules=(Rule("ffn_up", "attic/CPU"),),
            run_on="desk",
            excluded=("local/CPU",),
            context_length=512,
            kv_type="q8_0",
            batch=128,
            threads=1,
            local_memory=GB,
            goal="prompt",
            overflow=True,
        )
        node.change_settings(rpc_servers=())  # nothing of the test's listens there
        await node.history.start(anew=False)
        assert last_reply(node).parts() == Parts("Hmm", "")
        await load(node, model, run_on="local")
        await node.chat.resume(greedy(4))
        assert last_reply(node).parts() == Parts("Hmm", "  a b")
        assert has(last_reply(node), prompt="Count for me.", tokens=(259, 260, 261, 262, 263, 264), others=())


def test_paired_and_introduced_computers_work_and_no_weight_is_sent_again(tmp_path, computer, model):
    ports = {}
    for name in ("attic", "desk"):
        released_home(name, tmp_path, model, ports)
        ports[name] = computer(name).share().port
    released_home("laptop", tmp_path, ports=ports)
    laptop = computer("laptop")
    laptop.change_settings(rpc_servers=())  # nothing of the test's listens there
    chat = laptop.chat(model, "--run-on", "desk", "--split", "desk=1,attic=1", tokens=6)
    loaded = chat.one("loaded")
    assert [each["id"] for each in loaded["devices"]] == ["desk/CPU", "attic/CPU"]
    assert (chat.text, loaded["sent_bytes"]) == ("  a b", 0)
    assert "".join(each["text"] for each in chat.all("reasoning")) == "Hmm"
