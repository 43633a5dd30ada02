"""Packtrain and llama-server on the same stock server: `python -m tests.benchmarks.plain_server`, as root."""

import contextlib
import statistics
from functools import partial

from packtrain.node.replies.benchmark import QUESTION
from tests.benchmarks import models
from tests.benchmarks.household import CORES, Household
from tests.benchmarks.report import medians_in_turn, write_table
from tests.benchmarks.stock import default_flags, llama_server, rpc_server, tuned_flags
from tests.support.lab import LINKS

ROUNDS, TOKENS = 3, 128


def compare(home, model, server):
    """The server takes one client, so each trial is a load and a reply. Medians of both, by name."""
    loads = {}

    def stock(flags):
        with llama_server(home.hosts["laptop"], model, flags([server]), 8080) as running:
            return running.load_s, running.chat(QUESTION, TOKENS).tokens_per_s

    def ours():
        timed = home.bench(model, "--ctx", 4096, "--split", f"{server}/0=1", tokens=TOKENS)
        return timed["load_s"], timed["tokens_per_s"]

    def trial(name, run):
        load_s, tokens_per_s = run()
        loads.setdefault(name, []).append(load_s)
        return tokens_per_s

    runs = {"stock": partial(stock, default_flags), "tuned": partial(stock, tuned_flags), "ours": ours}
    speeds = medians_in_turn({name: partial(trial, name, run) for name, run in runs.items()}, ROUNDS)
    return speeds, {name: statistics.median(each) for name, each in loads.items()}


def main():
    model, rows = models.starter(), []
    for name in ("gigabit", "wifi"):
        with Household(LINKS[name], {}) as home, contextlib.ExitStack() as stack:
            desk = home.lab.host(None, [CORES["desk"]])
            server = stack.enter_context(rpc_server(desk, home.folder / "stock", 50052))
            plan = home.laptop.run("plan", model, "--ctx", 4096, "--split", f"{server}/0=1").one("plan")
            speeds, loads = compare(home, model, server)
        cells = [f"{speeds[each]:.0f} tok/s, loads in {loads[each]:.1f} s" for each in speeds]
        rows.append((name, *cells, f"{plan['tokens_per_s']:.0f} tok/s, {plan['load_s']:.1f} s"))
    write_table("plain-server", ("Link", "Stock", "Stock tuned", "Packtrain", "Predicted"), rows)


if __name__ == "__main__":
    main()
