from hypothesis import given
from hypothesis import strategies as st

from packtrain.planning.adjusting import layer_counts, scaled_to, with_boundary, with_layers
from packtrain.planning.values.computers import Device

LAYERS = 30
DEVICES = [Device("CPU", "", 100, free, True, node=node) for node, free in (("a", 10), ("b", 0), ("c", 50))]
A, B, C = DEVICES


@given(st.lists(st.tuples(st.sampled_from(DEVICES), st.integers(0, LAYERS))))
def test_the_weights_add_up_after_any_changes(changes):
    split = ((A.id, LAYERS),)
    for device, count in changes:
        split = with_layers(split, device.id, count, DEVICES)
        assert layer_counts(split, LAYERS)[device.id] == count
        assert abs(sum(weight for _, weight in split) - LAYERS) < 1e-6


def test_a_long_drag_keeps_the_others_in_proportion_and_in_order():
    split = ((A.id, 26), (B.id, 2), (C.id, 2))
    for count in range(25, -1, -1):
        split = with_layers(split, A.id, count, DEVICES)
    assert list(layer_counts(split, LAYERS).items()) == [(A.id, 0), (B.id, 15), (C.id, 15)]


def test_the_last_device_hands_over_to_the_roomiest_or_stays():
    alone = ((A.id, LAYERS),)
    assert dict(with_layers(alone, A.id, 0, DEVICES)) == {A.id: 0, C.id: LAYERS}
    assert with_layers(alone, A.id, 0, [A]) == alone


@given(st.integers(-5, LAYERS + 5))
def test_a_boundary_moves_only_its_neighbours_and_empties_neither(wanted):
    counts = dict(with_boundary(((A.id, 10), (B.id, 8), (C.id, 12)), B.id, C.id, wanted))
    assert (counts[A.id], counts[B.id] + counts[C.id]) == (10, 20)
    assert counts[B.id] == sorted((1, wanted, 19))[1]


def test_any_weights_become_layers():
    assert scaled_to(((A.id, 1), (B.id, 2)), LAYERS) == ((A.id, 10), (B.id, 20))
    assert scaled_to(((A.id, 0.5), (B.id, 29.5)), LAYERS) == ((A.id, 0.5), (B.id, 29.5))
    assert scaled_to(((A.id, 0),), LAYERS) == ()
