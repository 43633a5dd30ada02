from packtrain.protocol.sampling import Sampling
from tests.support.scripted_model import ANSWER, REASONING, SCRIPTS, write_scripted_model
from tests.ui.driving import WINDOW_TEST, click, until

pytestmark = WINDOW_TEST


def test_a_model_with_levels_is_offered_them_and_shows_no_markup(user, tmp_path):
    script = SCRIPTS["gpt-oss"]
    script = script._replace(words=script.words.replace("commentary", "final"), call="", end="<|return|>")
    user.load(write_scripted_model(tmp_path / "thinker.gguf", script))
    # The file's temperature and penalty keep it to its script. The limit falls inside the first mark.
    user.window.controls.chat.sampling = Sampling(max_tokens=2)
    think = user.chat.composer.reasoning
    assert think.text() == "Think: Medium"
    click(think)
    assert len(think.levels.actions()) == 3
    think.levels.actions()[-1].trigger()
    think.levels.close()

    view = user.send("Hello")
    until(view.resume.isVisible)
    assert not view.reply.toPlainText()
    user.window.controls.chat.set_sampling("max_tokens", None)
    click(view.resume)
    until(view.copy.isVisible)
    click(view.fold)
    assert (view.reasoning.toPlainText(), view.reply.toPlainText()) == (REASONING, ANSWER)
    assert user.state.conversation.exchanges[0].effort == "high"
