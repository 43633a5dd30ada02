"""What the list says of a chat's last reply."""

from typing import Literal

from packtrain.chat.conversation import Exchange

# "ended" and "failed" are for a reply that did so while another chat was open.
Mark = Literal["writing", "ended", "failed"]


def mark_for_unseen(exchange: Exchange) -> Mark | None:
    """For a reply that is over. One that the user stopped is no news."""
    if not exchange.done or exchange.done.ending == "context_full":
        return "failed"
    return None if exchange.done.ending == "stopped" else "ended"
