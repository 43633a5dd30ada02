"""`packtrain.Llama` in the test's own process, on real servers."""

import contextlib
import logging
import pickle
import re
import socket

import gguf
import llama_cpp
import numpy as np
import pytest

import packtrain
from packtrain import Llama, PacktrainError, start_rpc_server
from packtrain.engine.native import bindings
from packtrain.engine.native.model import EngineModel
from packtrain.errors import FaultError
from packtrain.network.stock.link import StockLink, parse_server
from packtrain.protocol import rpc
from packtrain.storage.database import Database
from packtrain.storage.peers import Peers
from packtrain.system.tasks import start_thread
from tests.support.computers import children_in_role
from tests.support.random_models import Sizes, write_random_model
from tests.support.waiting import wait_until

QUIET = {"n_threads": 1, "n_threads_batch": 1, "verbose": False}
LAYERS = 7
TOKENS = [1, 40, 50, 60, 70]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("llama") / "mule.gguf", layers=LAYERS)


@pytest.fixture(scope="module")
def servers():
    with start_rpc_server(port=0, threads=1) as first, start_rpc_server(port=0, threads=1) as second:
        yield [first.endpoint, second.endpoint]


@pytest.fixture
def llama(model):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Llama(model, **QUIET | options)))


def logits(llm):
    llm.reset()
    llm.eval(TOKENS)
    return llm.last_logits().copy()


def story(llm, **options):
    return llm("Once", max_tokens=12, temperature=0, **options)["choices"][0]["text"]


def places(llm):
    """For each layer and the output layer: 0 for this computer, 1 for the next device seen, and so on."""
    order = dict.fromkeys([bindings.device_by_name(b"CPU"), *llm._devices[:-1]])
    return [list(order).index(each) for each in (*llm.layer_devices(), llm.output_device())]


def test_it_shares_a_base_with_the_runners_class_and_is_a_subclass_of_llama_cpps():
    assert packtrain.Llama.__base__ is EngineModel.__base__
    assert issubclass(Llama, llama_cpp.Llama)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tensor_split": [1, 2, 1]}, [0, 0, 1, 1, 1, 1, 2, 2]),
        ({"tensor_split": [0, 0, 1]}, [2] * 8),
        ({"tensor_split": [0, 1, 1], "n_gpu_layers": 4}, [0, 0, 0, 0, 1, 1, 2, 2]),
        ({"split_mode": llama_cpp.LLAMA_SPLIT_MODE_NONE, "main_gpu": 1}, [1] * 8),
        ({"n_gpu_layers": 0}, [0] * 8),
    ],
)
def test_layers_go_to_this_computer_first_and_the_answer_stays_the_same(llama, servers, options, expected):
    llm = llama(rpc_servers=servers, **options)

    assert llm.device_ids == ["local/CPU", *(f"{each}/0" for each in servers)]
    assert places(llm) == expected
    assert np.array_equal(logits(llm), logits(llama()))


def test_with_no_split_the_servers_take_everything(llama, servers):
    assert set(places(llama(rpc_servers=", ".join(servers)))) == {1, 2}


def test_overrides_move_tensors_by_id_or_number(llama, servers):
    def weights(**options):
        llm = llama(rpc_servers=servers, tensor_split=[1, 0, 0], **options)
        assert np.array_equal(logits(llm), logits(llama()))
        return [llm.memory_on(each).weights for each in llm._devices[1:3]]

    one = Sizes.width * Sizes.feed_forward * 34 // 32
    assert weights() == [0, 0]
    overrides = {r"blk\.0\.": " cpu", r"blk\.[01]\.ffn_up": servers[0], r"FFN_UP": 2}
    assert weights(tensor_overrides=overrides) == [one, (LAYERS - 2) * one]


def test_llama_cpps_own_features_work_across_a_split(llama, servers):
    def both(**options):
        return llama(**options), llama(rpc_servers=servers, tensor_split=[1, 1, 1], **options)

    here, split = both(logits_all=True)
    answers = [each("Once", max_tokens=4, temperature=0, logprobs=2)["choices"] for each in (here, split)]
    assert answers[0] == answers[1]
    assert len(answers[0][0]["logprobs"]["top_logprobs"]) > 0

    here, split = both(embedding=True, pooling_type=llama_cpp.LLAMA_POOLING_TYPE_MEAN)
    assert here.embed(["a mule", "a train"]) == split.embed(["a mule", "a train"])

    here, split = both(draft_model=llama_cpp.llama_speculative.LlamaPromptLookupDecoding(), logits_all=True)
    assert story(here) == story(split)

    here, split = both()
    assert story(split, grammar=llama_cpp.LlamaGrammar.from_string('root ::= "yes" | "no"')) in ("yes", "no")
    logits(split)
    state = split.save_state()
    story(split)
    split.load_state(state)
    logits(here)
    for each in (here, split):
        each.eval([80])
    assert np.array_equal(here.last_logits(), split.last_logits())

    # The name under which 0.1.0 wrote it.
    assert pickle.loads(b"cpacktrain.engine.llama\nLlama\n.") is type(split)
    assert b"engine" not in pickle.dumps(type(split))
    with contextlib.closing(pickle.loads(pickle.dumps(split))) as copy:
        assert (places(copy), story(copy)) == (places(split), story(here))


def test_a_lora_adapter_applies_on_a_server(llama, servers, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    random = np.random.default_rng(0)
    for end, shape in {"a": (8, Sizes.width), "b": (Sizes.feed_forward, 8)}.items():
        writer.add_tensor(f"blk.3.ffn_up.weight.lora_{end}", random.normal(size=shape).astype("f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    lora = {"lora_path": str(tmp_path / "lora.gguf")}

    adapted = logits(llama(rpc_servers=servers[:1], **lora))

    assert np.array_equal(adapted, logits(llama(**lora)))
    assert not np.array_equal(adapted, logits(llama()))


def test_two_models_share_a_server_and_either_may_close_first(llama, servers):
    first = llama(rpc_servers=servers[:1])
    second = llama(rpc_servers=[servers[0].replace("127.0.0.1", "LocalHost")])
    expected = story(llama())
    stream = second("Once", max_tokens=12, temperature=0, stream=True)
    begun = [next(stream), next(stream)]

    assert story(first) == expected
    first.close()

    assert "".join(each["choices"][0]["text"] for each in (*begun, *stream)) == expected
    second.close()
    StockLink(parse_server(servers[0])).close()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        (
            {"tensor_split": [1, 1, 1]},
            ValueError,
            r"length 3, not 2; .* local/CPU, 127\.0\.0\.1:\d+/0",
        ),
        ({"tensor_split": [1, -1]}, ValueError, "0 or more"),
        (
            {"split_mode": llama_cpp.LLAMA_SPLIT_MODE_NONE, "main_gpu": 2},
            ValueError,
            "main_gpu has no device 2",
        ),
        ({"split_mode": llama_cpp.LLAMA_SPLIT_MODE_TENSOR}, ValueError, "cannot share a tensor"),
        ({"dry": True}, TypeError, "no option 'dry'"),
        ({"n_gpu_layer": 3}, TypeError, "did you mean 'n_gpu_layers'"),
        ({"tensor_overrides": {"exps": 1}}, ValueError, "matches no tensor"),
        ({"tensor_overrides": {"(": 1}}, PacktrainError, "not a regular expression"),
        ({"tensor_overrides": {"ffn": "attic"}}, PacktrainError, "no device 'attic'"),
        ({"rpc_servers": ["attic"]}, PacktrainError, "No computer named 'attic'"),
        ({"rpc_servers": ["127.0.0.1:port"]}, PacktrainError, "not an address"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_server_free(llama, servers, options, kind, message):
    with pytest.raises(kind, match=message):
        llama(**{"rpc_servers": servers[:1]} | options)
    StockLink(parse_server(servers[0])).close()


def test_a_server_that_cannot_be_used_is_named(llama, servers):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(PacktrainError, match="cannot be reached"):
            llama(rpc_servers=[f"127.0.0.1:{unused.getsockname()[1]}"])

    with contextlib.closing(StockLink(parse_server(servers[0]))), pytest.raises(PacktrainError, match="busy"):
        llama(rpc_servers=servers[:1])

    def greet_as_older():
        with older.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(rpc.reply(bytes([3, 6, 0]).ljust(28, b"\0")))

    with (
        socket.create_server(("127.0.0.1", 0)) as older,
        pytest.raises(PacktrainError, match=r"3\.6\.0.*10\.0"),
    ):
        start_thread(greet_as_older)
        llama(rpc_servers=[f"127.0.0.1:{older.getsockname()[1]}"])


async def test_stopping_a_server_closes_its_models_also_inside_a_running_loop(llama, servers):
    with start_rpc_server(port=0, threads=1) as server:
        ours, other = llama(rpc_servers=[server.endpoint]), llama(rpc_servers=servers[:1])
        assert story(ours) == story(other)

    for use in (lambda: story(ours), lambda: ours.tokenize(b"mule"), lambda: ours.eval(TOKENS)):
        with pytest.raises(PacktrainError, match="was closed"):
            use()
    assert story(other) == story(llama())


def test_a_server_lost_between_calls_is_an_exception_and_its_port_can_be_used_again(llama):
    before = children_in_role("worker")
    with start_rpc_server(port=0, threads=1) as server:
        llm = llama(rpc_servers=[server.endpoint])
        expected = story(llm)
        [worker] = set(children_in_role("worker")) - set(before)
        worker.kill()
        wait_until(lambda: llm._remote.loss)

        with pytest.raises(PacktrainError, match=f"{server.endpoint} broke"):
            story(llm)
        with start_rpc_server(port=server.port, threads=1):
            assert story(llama(rpc_servers=[server.endpoint])) == expected


def test_a_paired_computer_is_sent_weights_once_and_its_owner_stays_in_charge(
    llama, servers, computer, home, model, caplog
):
    caplog.set_level(logging.INFO, "packtrain")
    laptop = computer(home.root.name)
    desk = computer("desk").lend_to(laptop, "--memory", "64M")
    expected = story(llama())

    def load(**options):
        return llama(rpc_servers=["Desk", servers[0]], tensor_split=[1, 2, 1], **options)

    def sent(llm):
        return llm._remote.nodes["desk"].transfer().bytes

    first, second = load(), load()
    assert first.device_ids[1] == "desk/CPU"
    assert places(first) == [0, 0, 1, 1, 1, 1, 2, 2]
    assert story(first) == story(second) == expected
    assert 0 < sent(first) <= model.stat().st_size
    assert sent(second) == 0

    with pytest.raises(PacktrainError, match="desk/CPU"):
        load(n_ctx=65536)
    first.close()
    wait_until(lambda: len(desk.run("status").one("status")["loans"]) == 1)

    desk.run("pause")
    wait_until(lambda: second._remote.loss)
    for use in (lambda: story(second), load):
        with pytest.raises(PacktrainError, match="desk is paused"):
            use()

    # Both logs tell each lease's story under the same label.
    given_back, taken_back = re.findall(r"Lease (\w+) on desk opened", caplog.text)[:2]
    wait_until(
        lambda: re.search(
            rf"{taken_back} for \S+ ended.* 0\.0 MB received: desk is paused", desk.home.log.read_text()
        )
    )
    assert re.search(rf"{given_back} for \S+ is for 'mule'", desk.home.log.read_text())
    assert re.search(rf"{given_back} for \S+ ended.*: the borrower closed", desk.home.log.read_text())
    assert re.search(rf"{given_back} on desk ended.*: it was given back", caplog.text)
    assert re.search(rf"{taken_back} on desk ended.*: desk is paused", caplog.text)


def test_a_paired_computer_that_has_moved_is_found_by_its_announcement(llama, computer, home):
    desk = computer("desk").lend_to(computer(home.root.name))
    desk.sharing.stop()
    with pytest.raises(PacktrainError, match="desk cannot be reached"):
        llama(rpc_servers=["desk"])
    desk.share()

    def load():
        with contextlib.suppress(FaultError):  # on a busy machine, it may answer too late
            return llama(rpc_servers=["desk"])

    assert story(wait_until(load)) == story(llama())
    with contextlib.closing(Database(home.database)) as database:
        assert Peers(database).all()[0].addresses[0].port == int(desk.home.sharing_port.read_text())
