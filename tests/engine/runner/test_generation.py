from hypothesis import given
from hypothesis import strategies as st

from packtrain.engine.runner.generation import prompt_batches


@given(st.integers(0, 600), st.integers(1, 3000), st.integers(1, 1024))
def test_batches_cover_a_prompt_once_and_none_is_short(start, length, most):
    batches = [range(*each) for each in prompt_batches(start, start + length, most)]
    assert [token for batch in batches for token in batch] == list(range(start, start + length))
    assert all(min(length, most // 2) <= len(batch) <= most for batch in batches)
