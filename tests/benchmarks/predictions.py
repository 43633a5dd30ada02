"""The planner against reality. `python -m tests.benchmarks.predictions [SECTION...]`, as root on Linux."""

import contextlib
import itertools
from typing import NamedTuple

from packtrain.node.replies.benchmark import QUESTION
from tests.benchmarks import models
from tests.benchmarks.household import Household
from tests.benchmarks.report import medians_in_turn, run_sections, write_table
from tests.benchmarks.stock import default_flags
from tests.benchmarks.versus_stock import EVERY_LINK, start_stock
from tests.support.lab import LINKS

MODELS = {
    "135M": models.starter,
    "360M": models.smollm_360m,
    "1.7B": models.smollm_1_7b,
    "MoE": models.random_experts,
}
SWEEP_STEPS = 4


class SetUp(NamedTuple):
    model: str
    link: str
    # Memory limits by computer. The laptop's is --local-memory.
    memory: dict
    slow: tuple = ()
    introduced: bool = False

    def __str__(self):
        computers = [
            f"{'slow ' * (name in self.slow)}{name}{f' {size}' if size else ''}"
            for name, size in self.memory.items()
        ]
        return f"{self.model}, {self.link}: {', '.join(computers)}{', introduced' * self.introduced}"


SET_UPS = (
    SetUp("135M", "gigabit", {"laptop": None, "desk": None}, slow=("laptop",)),
    SetUp("135M", "wifi", {"laptop": None, "desk": None}, slow=("desk",)),
    SetUp(
        "135M",
        "wifi",
        {"laptop": None, "desk": None, "attic": None},
        slow=("laptop", "attic"),
        introduced=True,
    ),
    SetUp("135M", "weak-wifi", {"laptop": "170M", "desk": "130M"}),
    SetUp(
        "360M", "wifi", {"laptop": None, "desk": "280M", "attic": "280M"}, slow=("laptop",), introduced=True
    ),
    SetUp("360M", "gigabit", {"laptop": "250M", "desk": "230M", "attic": None}, slow=("attic",)),
    SetUp("1.7B", "gigabit", {"laptop": None, "desk": "1200M"}, slow=("laptop",)),
    SetUp("MoE", "powerline", {"laptop": None, "desk": "150M", "attic": "150M"}, slow=("laptop",)),
)


def splits(names):
    """Every way to give out the layers in quarters."""
    for shares in itertools.product(range(SWEEP_STEPS + 1), repeat=len(names)):
        if sum(shares) == SWEEP_STEPS:
            used = {name: share for name, share in zip(names, shares, strict=True) if share}
            for run_on in ["local"] + ["desk"] * ("desk" in used and "local" not in used):
                yield (
                    "--split",
                    ",".join(f"{name}={share}" for name, share in used.items()),
                    "--run-on",
                    run_on,
                )


@contextlib.contextmanager
def arranged(set_up):
    """Gives the household, and the model with the options that every load of it gets."""
    model, (local_memory, *_) = MODELS[set_up.model](), set_up.memory.values()
    sharers = {
        name: ("--memory", size) if size else () for name, size in set_up.memory.items() if name != "laptop"
    }
    load = (model, "--ctx", 2048, *(("--local-memory", local_memory) if local_memory else ()))
    with Household(EVERY_LINK[set_up.link], sharers, set_up.slow) as home:
        if set_up.introduced:
            home.laptop.run("introduce", "desk", "attic")
        home.laptop.run("plan", *load)
        yield home, load


def predicted(set_up):
    with arranged(set_up) as (home, load):
        seen = home.bench(*load, tokens=64 if set_up.model == "1.7B" else 192)
    plan = seen["plan"]
    layers = " + ".join(f"{each['layers']} on {each['id'].partition('/')[0]}" for each in plan["devices"])
    figures = [
        f"{plan[key]:.{digits}f} / {seen[key]:.{digits}f} ({plan[key] / seen[key] - 1:+.0%})"
        for key, digits in (("tokens_per_s", 1), ("load_s", 2))
    ]
    return set_up, f"{layers}, runs on {plan['runs_on']}", *figures


def swept(set_up):
    with arranged(set_up) as (home, load):

        def speed(*placement, tokens=12):
            return home.bench(*load, *placement, tokens=tokens)["tokens_per_s"]

        # The sweep is about speed alone, so nothing is sent.
        sharers = [name for name in set_up.memory if name != "laptop"]
        for name in sharers:
            home.computers[name].run("models", "add", load[0])
        speeds = {}
        for placement in splits(["local", *sharers]):
            with contextlib.suppress(AssertionError):  # it does not fit, or needs an introduction
                speeds[placement] = speed(*placement)
        best = max(speeds, key=speeds.get)
        final = medians_in_turn(
            {"automatic": lambda: speed(tokens=32), "best": lambda: speed(*best, tokens=32)}, 3
        )
    return set_up, len(speeds), f"{final['automatic'] / final['best']:.0%}"


def predictions():
    headings = ("Set-up", "Automatic plan", "tok/s, predicted / measured", "Load in s, predicted / measured")
    write_table("predictions", headings, list(map(predicted, SET_UPS)))


def sweeps():
    write_table(
        "sweeps", ("Set-up", "Splits that fit", "Automatic against the best"), list(map(swept, SET_UPS))
    )


def uneven_pair():
    """Stock divides by free memory, so each gets half."""
    model = models.smollm_360m()
    with (
        Household(LINKS["gigabit"], {"desk": (), "attic": ()}, ("attic",)) as home,
        contextlib.ExitStack() as stack,
    ):
        stock = start_stock(stack, home, model, default_flags, ["desk", "attic"])
        # Like stock's, this laptop takes no layers.
        ours = ("--ctx", 4096, "--local-memory", "1M")
        trials = {
            "Stock": lambda: stock.chat(QUESTION, 64).tokens_per_s,
            "Packtrain": lambda: home.bench(model, *ours, tokens=64)["tokens_per_s"],
        }
        speeds = medians_in_turn(trials, 3)
    rows = [(name, f"{each:.1f}", f"{each / speeds['Stock']:.1f}x") for name, each in speeds.items()]
    write_table("uneven-pair", ("", "tok/s", "Against stock"), rows)


if __name__ == "__main__":
    run_sections(predictions, sweeps, uneven_pair)
