"""Transfers from a local hub that fails as the real one may, on a clock that never really waits."""

from types import SimpleNamespace

import pytest

from packtrain.errors import PacktrainError
from packtrain.models import hub_client, transfer
from packtrain.models.downloaded import final_path
from packtrain.models.repositories import Reference
from packtrain.units import KB


@pytest.fixture
def fetching(hub, tmp_path, monkeypatch):
    client, folder = hub_client.HubClient(""), tmp_path / "arriving"
    folder.mkdir()
    [variant] = client.variants(Reference("ada/Mule-GGUF"))
    fetching = SimpleNamespace(now=1.0, steps=set())

    def sleep(seconds):
        fetching.now += seconds

    def run():
        transfer.transfer(client, variant, folder, 0, "Downloading", lambda now: fetching.steps.add(now.step))
        assert final_path(variant.files[0], folder).read_bytes() == hub.mule.read_bytes()

    def run_after_a_part():
        transfer.partial_path(variant.files[0], folder).write_bytes(hub.mule.read_bytes()[: 100 * KB])
        run()

    monkeypatch.setattr(transfer, "time", SimpleNamespace(monotonic=lambda: fetching.now, sleep=sleep))
    fetching.run, fetching.run_after_a_part = run, run_after_a_part
    return fetching


def test_a_download_waits_out_minutes_without_a_network_and_says_so(hub, fetching):
    hub.mishaps = [None] * 30
    fetching.run_after_a_part()
    assert fetching.now > 300 and transfer.WAITING_FOR_NETWORK in fetching.steps
    assert [start for start, _ in hub.ranges] == [100 * KB]


def test_it_gives_up_in_the_end_and_keeps_what_it_has(hub, fetching):
    hub.mishaps = [(503, {})] * 500
    with pytest.raises(PacktrainError, match="HTTP 503"):
        fetching.run_after_a_part()
    assert fetching.now == pytest.approx(transfer.PATIENCE_S, rel=0.05)
    hub.mishaps.clear()
    fetching.run()
    assert [start for start, _ in hub.ranges] == [100 * KB]


def test_a_hub_that_was_never_reached_is_reported_at_once(hub, fetching):
    hub.mishaps = [None] * 30
    with pytest.raises(PacktrainError, match="check the internet connection"):
        fetching.run()
    assert fetching.now < 10


@pytest.mark.parametrize("headers", [{"RateLimit": '"resolvers";r=0;t=200'}, {"Retry-After": 200}])
def test_a_rate_limit_is_waited_out_for_as_long_as_the_hub_says(hub, fetching, headers):
    hub.mishaps = [(429, headers)]
    fetching.run()
    assert 200 < fetching.now < 205 and transfer.WAITING_FOR_HUB in fetching.steps


def test_a_rate_limit_of_hours_is_reported(hub, fetching):
    hub.mishaps = [(429, {"Retry-After": 9000})]
    with pytest.raises(PacktrainError, match="too many requests from here; try again in 9000 s"):
        fetching.run()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_large_file_is_asked_for_in_parts(hub, fetching, monkeypatch, honours_ranges):
    monkeypatch.setattr(hub_client, "RANGE_BYTES", 100 * KB)
    hub.honours_ranges = honours_ranges
    fetching.run()
    starts = range(0, hub.mule.stat().st_size, 100 * KB) if honours_ranges else [0]
    assert [start for start, _ in hub.ranges] == list(starts)
    assert max(last - start for start, last in hub.ranges) < 100 * KB
