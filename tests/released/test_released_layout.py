from packtrain.ui.remembered_layout import remember_layout
from tests.support.released import released_home
from tests.ui.driving import WINDOW_TEST, open_window

pytestmark = WINDOW_TEST


def test_the_window_has_the_panels_that_it_had(tmp_path):
    with open_window(start=False) as user:
        remember_layout(user.window, released_home("laptop", tmp_path))
        assert (user.state.shows_sidebar, user.state.shows_computers) == (False, True)
        assert user.window.height() == 600
