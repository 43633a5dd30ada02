from packtrain.units import KB
from tests.support.waiting import wait_until


def test_the_catalogue_has_each_models_speed(computer):
    listed = computer("laptop").run("models", "get").all("repository")
    [best] = [each for each in listed if each["is_best"]]
    assert (best["fits"], best["runs_on"]) == ("this computer", "local")
    assert all(("tokens_per_s" in each) == bool(each["fits"]) for each in listed)


def test_a_killed_download_resumes_and_can_be_removed(hub, computer):
    laptop = computer("laptop")
    assert laptop.run("models", "get", "mule").one("repository")["name"] == "ada/Mule-GGUF"

    hub.stall_at = 300 * KB
    getting = laptop.start("models", "get", f"{hub.endpoint}/ada/Mule-GGUF/tree/main")
    wait_until(lambda: any(each.stat().st_size for each in laptop.home.models.rglob("*.partial")))
    for process in (*getting.children("hub"), getting.process):
        process.kill()
    assert laptop.run("models", "get", "ada/Mule-GGUF:q8_0").one("downloaded")["model"] == "Mule-Q8_0"
    assert 0 < hub.ranges[-1][0] <= 300 * KB
    [arrived] = laptop.home.models.glob("hub/**/*.gguf")
    assert arrived.read_bytes() == hub.mule.read_bytes()

    assert not laptop.run("models", "remove", "Mule-Q8_0").all("model")
    assert not arrived.parent.exists()
