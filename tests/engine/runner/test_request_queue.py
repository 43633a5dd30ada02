from packtrain.engine.runner.request_queue import RequestQueue
from packtrain.protocol.runner import STOPPED, Hold, Queued, ReplyPart


def add(queue, *names):
    for name in names:
        queue.add(Hold(name, scope=name[0]))


def test_scopes_alternate_and_those_who_leave_hold_up_nobody():
    sent = []
    queue = RequestQueue(sent.append)
    add(queue, "a0")
    _, first_stop = queue.next()
    add(queue, "a1", "a2", "a3", "b1", "b2", "c1", "e1")
    for name in ("c1", "b1", "unknown"):
        queue.stop(name)
    assert [each.request for each in sent if each.events == (STOPPED,)] == ["c1", "b1"]
    assert not first_stop.is_set()
    assert [queue.next()[0].id for _ in range(5)] == ["b2", "e1", "a1", "a2", "a3"]


def test_a_late_stop_does_not_reach_the_next_request():
    queue = RequestQueue(lambda part: None)
    add(queue, "a1", "a2")
    queue.next()
    _, stop = queue.next()
    queue.stop("a1")
    assert not stop.is_set()
    queue.stop("a2")
    assert stop.is_set()


def test_only_a_wait_for_another_scope_is_reported():
    sent = []
    queue = RequestQueue(sent.append)
    add(queue, "a1", "a2", "b1")
    assert sent == [ReplyPart("b1", (Queued(),))]
