from packtrain.engine.formats.reshaping import in_strict_turns
from packtrain.protocol.runner import ChatMessage, ToolCall


def test_calls_that_share_an_id_each_keep_their_own_result():
    call = ChatMessage("assistant", "", (ToolCall("call_0", "read", "{}"),))
    first, second = (ChatMessage("tool", text, call_id="call_0") for text in ("first", "second"))
    messages = [ChatMessage("user", "Go"), call, first, call, second]
    assert in_strict_turns(messages) == messages
    both = ChatMessage("assistant", "", call.calls * 2)
    assert in_strict_turns([messages[0], both, first, second]) == messages
