import pytest

from packtrain.chat.conversation import Conversation, Exchange
from packtrain.protocol.sampling import Sampling
from tests.support.computers import children_in_role
from tests.support.nodes import STORY, borrow, crash_after, greedy, last_reply, load

TWELVE = Sampling(temperature=0, max_tokens=12, endless=True)
LONG_CHAT = Conversation("Be kind.", tuple(Exchange(f"What follows {n}?", f"{n + 1}.") for n in range(40)))


@pytest.mark.parametrize("where", ["local", "desk"])
async def test_old_turns_make_room_and_stay_out_across_a_recovery(node, computer, starter, where):
    if where == "desk":
        await borrow(node, computer("desk"))
    await load(node, starter, f"{where}/CPU=1", context_length=256, run_on=where)
    node.chat.show(LONG_CHAT)
    await node.chat.send(STORY, TWELVE)
    whole = last_reply(node)
    assert 64 < whole.prompt_details.prompt_tokens <= 128
    assert node.chat.conversation.first_read() == whole.prompt_details.dropped_turns > 30
    assert node.chat.conversation.context_used() == (whole.prompt_details.prompt_tokens + 12) / 256

    [runner] = children_in_role("runner")
    crash_after(node, 1)
    await node.chat.ask_again(40, STORY, TWELVE)
    again = last_reply(node)
    assert (again.prompt_details, again.reply, again.others) == (
        whole.prompt_details,
        whole.reply,
        ((whole,),),
    )
    assert children_in_role("runner") != [runner]

    follow_up = await node.chat.send("Go on.", greedy(1))
    assert follow_up.reused_tokens >= whole.prompt_details.prompt_tokens
