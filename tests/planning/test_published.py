"""The cost model keeps the accuracy that it has on published results. docs/performance.md has the misses."""

import statistics

import pytest

from tests.planning.published import AIM, SHAPES, errors

# In billions, as llama-bench prints them beside its results.
PARAMETERS = {
    "gpt-oss 20B": 20.91,
    "gpt-oss 120B": 116.83,
    "Gemma 3 4B": 3.88,
    "Llama 2 7B": 6.74,
    "Llama 3 8B": 8.03,
    "Qwen2.5 7B": 7.62,
    "Qwen3 30B-A3B": 30.53,
}


@pytest.fixture(scope="module")
def found():
    return errors()


def test_the_shapes_have_the_published_numbers_of_parameters():
    counted = {name: sum(SHAPES[name].parameters().values()) / 1e9 for name in PARAMETERS}
    assert counted == pytest.approx(PARAMETERS, rel=0.002)


@pytest.mark.parametrize(
    ("is_fitted", "kind", "misses", "median", "worst"),
    [
        (True, "tg", 0, 0.05, 0.1),
        (True, "pp", 9, 0.13, 0.55),
        (False, "tg", 2, 0.07, 0.75),
        (False, "pp", 3, 0.11, 0.7),
    ],
)
def test_errors_stay_as_small_as_they_are(found, is_fitted, kind, misses, median, worst):
    sizes = [abs(each.share) for each in found if (each.device.is_fitted, each.kind) == (is_fitted, kind)]

    assert sum(size > AIM for size in sizes) <= misses
    assert statistics.median(sizes) <= median
    assert max(sizes) <= worst


def test_every_result_with_weights_in_ram_is_within_the_aim(found):
    assert max(abs(each.share) for each in found if each.result.uses_ram) <= AIM
