"""What can go wrong, with what, and when."""

import itertools
import random
from typing import NamedTuple

PHASES = ("load", "prompt", "generation")
PROCESS_FAULTS, LINK_FAULTS = ("kill", "freeze"), ("link down", "address change")
DEAD_NOTICE_S, SILENT_NOTICE_S = 2, 6
# Longer than any link is waited for.
HOLD_S = 7


class Layout(NamedTuple):
    runner_on: str
    worker_on: str | None
    # Enough to outlast the striking of a fault.
    tokens: int
    manual: dict
    # The planner chooses the rest. The laptop is slow, so it leaves the layers to others.
    automatic: dict

    @property
    def sharers(self):
        return [each for each in (self.runner_on, self.worker_on) if each not in ("laptop", None)]


LAYOUTS = {
    "split": Layout(
        "laptop",
        "desk",
        120,
        {"split": [("local/CPU", 1), ("desk/CPU", 3)], "run_on": "local"},
        {"run_on": "local", "excluded": ["attic/CPU"]},
    ),
    "on desk": Layout(
        "desk", None, 500, {"split": [("desk/CPU", 1)], "run_on": "desk"}, {"excluded": ["attic/CPU"]}
    ),
    "on desk with attic": Layout(
        "desk",
        "attic",
        400,
        {"split": [("desk/CPU", 1), ("attic/CPU", 1)], "run_on": "desk"},
        {"run_on": "desk", "excluded": ["desk/CPU"]},
    ),
}


class Case(NamedTuple):
    """A link fault strikes the victim's computer. `node` is all of Packtrain on that computer."""

    layout: str
    mode: str
    phase: str
    fault: str
    victim: str
    computer: str
    # A program has replies too, from the chat's model and from another.
    is_crowded: bool = False

    def __str__(self):
        where = f"{self.layout}, {self.mode}{', crowded' * self.is_crowded}"
        return f"{self.fault} of {self.victim} on {self.computer}, {self.phase}, {where}"

    @property
    def notice_limit_s(self):
        return DEAD_NOTICE_S if self.fault == "kill" else SILENT_NOTICE_S


def _faults_in(layout):
    processes = [("runner", layout.runner_on)] + [("worker", layout.worker_on)] * bool(layout.worker_on)
    nodes = [("node", each) for each in layout.sharers]
    yield from itertools.product(PROCESS_FAULTS, processes + nodes)
    # The sharers' links are those of the runner and the worker. That leaves the laptop's own.
    yield from itertools.product(
        LINK_FAULTS, processes + [("node", "laptop")] * (layout.runner_on != "laptop")
    )
    # Only the laptop is on Wi-Fi.
    yield "hold", ("node", "laptop")


def every_case():
    return [
        Case(name, mode, phase, fault, *victim)
        for name, layout in LAYOUTS.items()
        for fault, victim in _faults_in(layout)
        for phase in PHASES
        for mode in ("manual", "automatic")
    ]


def crowded(cases):
    return [each._replace(is_crowded=True) for each in cases]


def one_of_each(kind, seed):
    """A seeded choice from every group of cases for which `kind` gives the same."""
    cases = every_case()
    random.Random(seed).shuffle(cases)
    return list({kind(each): each for each in cases}.values())
