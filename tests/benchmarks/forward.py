"""llama-server, direct and through `packtrain forward`: `python -m tests.benchmarks.forward`, as root."""

import statistics
from collections import defaultdict

from packtrain.node.replies.benchmark import QUESTION
from tests.benchmarks import models
from tests.benchmarks.household import Household
from tests.benchmarks.report import write_table
from tests.benchmarks.stock import default_flags, llama_server, rpc_server
from tests.support.lab import LINKS

ROUNDS, TOKENS = 3, 128


def compare(home, model, servers):
    """They take turns, which spreads the machine's moods evenly over them."""
    results = defaultdict(list)
    for server in servers * ROUNDS:
        with llama_server(home.hosts["laptop"], model, default_flags([server]), 8080) as running:
            results[server].append((running.chat(QUESTION, TOKENS).tokens_per_s, running.load_s))
    medians = (map(statistics.median, zip(*results[each], strict=True)) for each in servers)
    return [f"{speed:.0f} tok/s, loads in {load_s:.1f} s" for speed, load_s in medians]


def main():
    model, rows = models.starter(), []
    for name in ("gigabit", "wifi"):
        with (
            Household(LINKS[name], {"desk": ()}) as home,
            rpc_server(home.hosts["desk"], home.folder / "stock", 50052) as direct,
        ):
            port = home.laptop.start("forward", "desk").next("listening")["port"]
            rows.append((name, *compare(home, model, [direct, f"127.0.0.1:{port}"])))
    write_table("forward", ("Link", "Straight to ggml-rpc-server", "Through packtrain forward"), rows)


if __name__ == "__main__":
    main()
