from tests.support.random_models import write_random_model

SIZES = {"layers": 2, "width": 256, "feed_forward": 1024, "vocabulary": 1024, "experts": 16}


def test_the_plan_has_room_for_the_experts_that_a_prompt_copies_to_the_gpu(card, gpu_computer, tmp_path):
    gpu, model = card(), write_random_model(tmp_path / "moe.gguf", "mixture-of-experts", **SIZES)
    placement = ("--split", "local/CUDA0=1", "--rule", "exps=local/CPU", "--ctx", 256, "--batch", 64)

    chat = gpu_computer("desk", gpu).chat(model, *placement)

    memory = chat.one("plan")["memory"]
    [confirmed] = (each["confirmed"] for each in chat.one("loaded")["devices"] if each["id"] == "local/CUDA0")
    # Six tensors of experts are nearly all that is in RAM.
    assert memory["local/CPU"]["weights"] / 7 < confirmed["work"] <= memory["local/CUDA0"]["work"]
    assert not gpu.was_overdrawn
