import pytest

from packtrain.engine.probe import device_speed, timing


def test_a_computer_is_measured_once_and_real_runs_refine_that(computer, starter):
    laptop = computer("laptop", speed=None)

    def plan(*options):
        return laptop.run("plan", starter, "--threads", 1, *options).one("plan")

    first = plan()
    assert first["tuning"]["threads"] == 1
    assert plan()["tokens_per_s"] == first["tokens_per_s"]

    laptop.chat(starter, prompt="Write a long story.", tokens=40)
    assert plan()["tokens_per_s"] != first["tokens_per_s"]


async def test_a_crawling_device_is_measured_in_about_a_minute_of_its_time(node, monkeypatch):
    spent = []

    def evaluation_s(llama, depth, tokens):
        spent.append(tokens * 0.1 * llama._model.n_params() / device_speed.MEDIUM.parameters)
        return spent[-1]

    monkeypatch.setattr(timing, "evaluation_s", evaluation_s)
    measured = device_speed.measure((await node.local.refresh()).cpu, 1, lambda fraction: None)
    assert measured.profile.prompt_parameters_per_s == pytest.approx(
        device_speed.MEDIUM.prompt_parameters / 0.1, rel=0.02
    )
    assert sum(spent) < 60
