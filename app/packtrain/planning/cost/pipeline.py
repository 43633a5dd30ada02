"""How long a prompt and several replies take when batches are on all of a split's computers at once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packtrain.planning.cost.pace import Pace, total_of
from packtrain.planning.cost.route import Step

# Another lane takes memory, so it must gain this much.
WORTH_A_LANE = 1.03


class Pipeline(NamedTuple):
    """What works side by side: computers, or groups of them, and the runner's link."""

    stations: tuple[Pace, ...]
    # Every batch passes the runner between two stations, so one link carries them all.
    link: Pace

    def prompt_token_s(self, tokens: int, piece: int) -> float:
        """In a prompt so long, one piece passes everything, and the rest follow at the slowest's pace."""
        times = [each.prompt_token_s for each in (*self.stations, self.link)]
        return max(times) + (sum(times) - max(times)) * min(1, piece / max(tokens, 1))

    def round_s(self, replies: int, lanes: int) -> float:
        """For a token of each reply, in so many batches. Only a batch's first token reads the weights."""
        times = [each.token_s + each.prompt_token_s * (-(-replies // lanes) - 1) for each in self.stations]
        return max(sum(times) + self.link.token_s, lanes * max(times))

    def best_lanes(self, replies: int) -> int:
        """With none, replies share a batch with the prompt that is being read."""
        if replies < 2 or sum(each.prompt_token_s > 0 for each in self.stations) < 2:
            return 0
        best = 1
        for lanes in range(2, min(replies, len(self.stations) + 1) + 1):
            if self.round_s(replies, lanes) * WORTH_A_LANE < self.round_s(replies, best):
                best = lanes
        return best


def pipeline_of(steps: Sequence[Step], by_node: Mapping[str, Pace], links: Mapping[str, Pace]) -> Pipeline:
    """A computer takes its requests in order. So if a batch comes back to it, all between are one station."""
    path = [each.device.node for each in steps if each.state_of is not None or _is_of_layer(each)]
    last = {node: position for position, node in enumerate([steps[0].device.node, *path])}
    groups: list[set[str]] = []
    end = -1
    for position, node in enumerate([steps[0].device.node, *path]):
        if position > end:
            groups.append(set())
        groups[-1].add(node)
        end = max(end, last[node])
    groups += [{node} for node in by_node if node not in last]
    within = {node: links[node] for group in groups if len(group) > 1 for node in group if node in links}
    stations = (
        total_of([paces[node] for paces in (by_node, within) for node in sorted(group) if node in paces])
        for group in groups
    )
    return Pipeline(tuple(stations), total_of(pace for node, pace in links.items() if node not in within))


def _is_of_layer(step: Step) -> bool:
    return bool(step.tensors) and step.tensors[0].layer is not None
