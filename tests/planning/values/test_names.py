from hypothesis import given
from hypothesis import strategies as st

from packtrain.planning.values.names import LOCAL, MAX_NAME_LENGTH, clean_name, same_name


@given(st.text())
def test_any_text_becomes_a_name_that_fits_in_a_device_id(text):
    name = clean_name(text)
    assert 0 < len(name) <= MAX_NAME_LENGTH + 3
    assert not set(name) & set("/,=:\n\x1b\u202e")
    assert not same_name(name, LOCAL)


def test_names_keep_their_script_and_match_loosely():
    assert clean_name("  书房  PC ") == "书房 PC"
    assert same_name("Büro PC", "bu\u0308ro  pc")
    assert clean_name("Local") == "Local-pc"
