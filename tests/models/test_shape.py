import pytest

from packtrain.models.catalogue import catalogue
from packtrain.models.shape import ModelShape
from packtrain.units import GB, KB, MB

# From the engine's dry runs of files with these shapes: the KV cache for a token, less any sliding windows,
# and the work buffer with flash attention.
DRY_RUNS = {
    "Qwen3.5 2B": (12 * KB, 56 * MB),
    "Qwen3.5 4B": (32 * KB, 79 * MB),
    "Qwen3.5 9B": (32 * KB, 112 * MB),
    "Gemma 4 26B-A4B": (30 * KB, 105 * MB),
    "Qwen3.6 35B-A3B": (20 * KB, 76 * MB),
    "Qwen3.8 27B": (64 * KB, 152 * MB),
}
every_model = pytest.mark.parametrize("model", catalogue(), ids=lambda each: each.title)


@every_model
def test_a_shape_accounts_for_its_published_file(model):
    """The file also has the vocabulary, and may have a layer for drafts."""
    at_8_bits = sum(model.shape.parameters().values()) * 34 / 32
    assert at_8_bits == pytest.approx(model.sizes["Q8_0"], rel=0.02)


@every_model
def test_a_profile_has_the_files_size_and_the_engines_buffers(model):
    for size in model.sizes.values():
        profile = model.shape.profile(size)
        assert profile.size_bytes == pytest.approx(size, abs=KB)
    per_token, work = DRY_RUNS[model.title]
    growing = [each for each in profile.states if each.max_tokens == profile.trained_context]
    assert sum(each.bytes_per_token for each in growing) == per_token
    assert profile.work_with_flash_attention.least == pytest.approx(work, rel=0.15)


@pytest.mark.parametrize("size", [100 * MB, 5 * GB, 400 * GB])
def test_a_typical_shape_has_about_four_bits_a_weight(size):
    assert ModelShape.typical(size).profile(size).bits_per_weight in (4, 6)
