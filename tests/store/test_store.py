import contextlib
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from packtrain.errors import PacktrainError
from packtrain.protocol.content import CHUNK, Manifest, chunk_hash
from packtrain.storage.database import Database
from packtrain.store import store as store_module
from packtrain.store.store import Store
from packtrain.system.tasks import start_thread
from packtrain.units import TB


@pytest.fixture
def store(home):
    with contextlib.closing(Database(home.database)) as database:
        store = Store(home, database)
        store.set_limit(8 * CHUNK)
        yield store


def model(seed, count=3):
    chunks = [random.Random(f"{seed} {index}").randbytes(CHUNK) for index in range(count)]
    return Manifest((count * CHUNK,), b"".join(map(chunk_hash, chunks))), chunks


@contextlib.contextmanager
def using(store, name, count=3, indices=None):
    manifest, chunks = model(name, count)
    indices = range(count) if indices is None else indices
    with store.replica(manifest, name) as replica:
        replica.fits = store.promise(replica, indices)
        for index in indices:
            replica.write(index, chunks[index])
        yield replica


def keep(store, name, **options):
    with using(store, name, **options) as replica:
        return replica.fits


def stored(store):
    return {each.name: each.bytes // CHUNK for each in store.contents().models}


def test_the_least_recently_used_goes_first(store):
    for name in "ABAC":
        assert keep(store, name)
    assert stored(store) == {"C": 3, "A": 3}


def test_what_is_in_use_is_never_evicted_emptied_or_moved(store, home, tmp_path):
    with using(store, "A", count=6) as replica, contextlib.closing(Database(home.database)) as database:
        assert not keep(store, "B")
        assert stored(store) == {"A": 6, "B": 2}
        window = Store(home, database)
        window.empty()
        window.set_limit(0)
        with pytest.raises(PacktrainError, match="A is in use"):
            window.move(tmp_path / "elsewhere")
        assert stored(store) == {"A": 6}
        assert replica.read(5) == model("A", 6)[1][5]


def test_free_disk_is_kept_in_reserve(store, monkeypatch):
    monkeypatch.setattr(store_module, "DISK_RESERVE", 1000 * TB)
    assert not keep(store, "A")
    assert stored(store) == {}


@pytest.mark.parametrize("drive", [None, "/dev/shm"])
def test_moving_keeps_weights_sparse_and_leaves_the_users_files(store, drive):
    if drive and not Path(drive).is_dir():
        pytest.skip("there is no second drive")
    keep(store, "A", count=7, indices=[2])
    with tempfile.TemporaryDirectory(dir=drive) as folder:
        mine = Path(folder, "notes.txt")
        mine.write_text("mine")
        before = Path(store.contents().folder)
        store.move(Path(folder))
        assert not list(before.rglob("*.gguf"))
        with using(store, "A", count=7, indices=[]) as replica:
            assert replica.read(2) == model("A", 7)[1][2]
            assert Path(replica.paths[0]).is_relative_to(folder)
            assert Path(replica.paths[0]).stat().st_blocks * 512 < 2 * CHUNK
        store.empty()
        assert stored(store) == {} and mine.read_text() == "mine"


@pytest.mark.parametrize("drive", [None, "/dev/shm"])
def test_a_move_that_fails_half_way_is_undone(store, drive):
    if drive and not Path(drive).is_dir():
        pytest.skip("there is no second drive")
    assert keep(store, "A") and keep(store, "B")
    with tempfile.TemporaryDirectory(dir=drive) as folder:
        obstacle = Path(folder, store_module.FOLDER_NAME, store.contents().models[-1].content_id)
        obstacle.parent.mkdir()
        obstacle.touch()
        with pytest.raises(PacktrainError, match="Cannot move the store"):
            store.move(Path(folder))
        assert stored(store) == {"A": 3, "B": 3}
        assert not list(Path(folder).rglob("*.gguf"))


def test_letting_go_does_not_wait_for_a_deletion(store, monkeypatch):
    deleting, let_go, was_in_time = threading.Event(), threading.Event(), []

    def slow_disk(folder, ignore_errors):
        deleting.set()
        was_in_time.append(let_go.wait(30))

    keep(store, "A")
    monkeypatch.setattr(store_module.shutil, "rmtree", slow_disk)
    with using(store, "B"):
        emptying = start_thread(store.empty)
        assert deleting.wait(20)
    let_go.set()
    emptying.join()
    assert was_in_time[0]


def test_a_load_does_not_wait_for_a_move(store, home):
    with FileLock(home.root / "store-moving.lock"), FileLock(home.root / "store.lock"):
        assert store.room(None) == 0
        with store.replica(model("A")[0], "A") as replica:
            assert replica is None


def test_a_move_that_cannot_be_recorded_is_undone(store, home, tmp_path):
    with using(store, "mule"):
        pass
    with contextlib.closing(Database(home.database)) as database:
        database.query("CREATE TRIGGER refusal BEFORE INSERT ON settings BEGIN SELECT RAISE(FAIL, 'no'); END")
    with pytest.raises(PacktrainError):
        store.move(tmp_path / "elsewhere")
    assert [(each.name, each.bytes) for each in store.contents().models] == [("mule", 3 * CHUNK)]


def test_asking_for_room_at_once_is_not_taken_for_a_move(store, monkeypatch):
    class SlowToLetGo(FileLock):
        def __exit__(self, *details):
            time.sleep(0.01)  # widens the race; no result depends on it
            super().__exit__(*details)

    monkeypatch.setattr(store_module, "FileLock", SlowToLetGo)
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: store.room(None), range(8))) == {8 * CHUNK}
