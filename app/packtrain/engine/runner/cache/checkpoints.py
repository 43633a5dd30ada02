"""Where a prompt leaves checkpoints: just before the places at which a later one is likely to differ."""

from collections.abc import Sequence

# Templates rewrite the tokens that open a reply, once it is an earlier turn.
BEFORE_REPLY = 8
# An edit of a long message often changes only the question at its end.
BEFORE_QUESTION = 96
# Along a long prompt: at most so many, on multiples of so many tokens.
ALONG_PROMPT, ALONG_STEP = 8, 1024
# Each one costs a batch and a copy. A gap is read again, so it is small in both tokens and time.
LEAST_GAP, GAP_SHARE, GAP_S = 32, 0.01, 0.1


def checkpoint_positions(
    start: int, end: int, user_starts: Sequence[int], branch: int, token_s: float
) -> list[int]:
    """For a prompt that is read from `start` to `end`, and leaves an earlier one at `branch`."""
    step = ALONG_STEP * -(-max(end, 1) // (ALONG_STEP * ALONG_PROMPT))
    wishes = {*user_starts[:1], *user_starts[-1:], branch, end - BEFORE_REPLY, *range(step, end, step)}
    if end - max(user_starts, default=0) > BEFORE_QUESTION:
        wishes.add(end - BEFORE_QUESTION)
    gap = max(LEAST_GAP, min(GAP_SHARE * end, GAP_S / token_s))
    positions = [start]
    for wish in sorted(wishes):
        if positions[-1] + gap <= wish < end:
            positions.append(wish)
    return positions[1:]
