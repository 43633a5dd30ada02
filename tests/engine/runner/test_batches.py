from hypothesis import given
from hypothesis import strategies as st

from packtrain.engine.runner.batches import full_piece_end, piece_end
from packtrain.engine.runner.cache.checkpoints import BEFORE_REPLY, LEAST_GAP, checkpoint_positions


@given(st.integers(0, 600), st.integers(1, 3000), st.integers(1, 1024))
def test_pieces_cover_a_prompt_once_and_none_is_short(start, length, most):
    end = start + length
    while start < end:
        size = piece_end(start, end, most) - start
        assert max(1, min(length, most // 2)) <= size <= most
        start += size
    assert start == end


@given(st.integers(0, 600), st.integers(1, 3000), st.integers(1, 1024))
def test_on_a_split_all_pieces_after_the_first_are_whole_batches(start, length, most):
    first = full_piece_end(start, start + length, most) - start
    assert 0 < first <= most and (length - first) % most == 0


@given(st.lists(st.integers(0, 60_000), min_size=4, max_size=9).map(sorted), st.floats(1e-5, 1))
def test_a_later_prompt_finds_a_checkpoint_shortly_before_where_it_is_likely_to_differ(places, token_s):
    start, branch, *user_starts, end = places
    positions = checkpoint_positions(start, end + 1, user_starts, branch, token_s)
    assert len(positions) <= 12 and all(start < each <= end for each in positions)
    for place in (branch, user_starts[0], user_starts[-1], max(start, end + 1 - BEFORE_REPLY)):
        nearest = max(each for each in (start, *positions) if each <= place)
        assert place - nearest <= max(LEAST_GAP, 0.01 * (end + 1))
