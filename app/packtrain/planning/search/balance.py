"""How many layers each computer may take, so that none holds up a prompt that is on all of them at once."""

from collections.abc import Collection, Iterator

import numpy as np

from packtrain.planning.cost.pace import WORKLOADS
from packtrain.planning.search.request import PlanRequest
from packtrain.planning.search.shares import Array, SitePricer, Terms, Totals
from packtrain.planning.values.computers import Site
from packtrain.planning.values.plan import Options

# By node name, the most layers.
Limits = dict[str, int]


class Balancer:
    """Knows how long each node would take over a prompt, with any number of layers."""

    def __init__(self, request: PlanRequest, options: Options, terms: Terms) -> None:
        self._request = request
        self._terms = terms
        self._totals = Totals(request, options, WORKLOADS["prompt"]._replace(reply_tokens=0))
        self._seconds: dict[tuple[str, bool], Array] = {}

    def fastest_first(self, runner: Site, lenders: Collection[str]) -> list[str]:
        return sorted(
            lenders, key=lambda each: (self._times(each, runner)[0], -runner.links[each].bytes_per_s)
        )

    def limits(self, runner: Site, lenders: Collection[str]) -> Iterator[Limits]:
        """From the tightest on. The output layer and uneven layers may need more room than that leaves."""
        times = {each: self._times(each, runner) for each in (runner.name, *lenders)}
        ranked = np.sort(np.concatenate(list(times.values())))[self._request.model.layers - 1 :]
        for most_s in np.unique(ranked[np.isfinite(ranked)]):
            yield {name: int(np.searchsorted(each, most_s, "right")) for name, each in times.items()}

    def _times(self, name: str, runner: Site) -> Array:
        """For one layer, two and so on. Infinite where they do not fit."""
        if (key := (name, name == runner.name)) not in self._seconds:
            site, ends = self._request.site(name), np.arange(1, self._request.model.layers + 1)
            pricer = SitePricer(self._request, self._totals, site, self._terms, is_runner=key[1])
            least = np.full(len(ends), np.inf)
            for share in pricer.shares():
                if share.team and not share.output:
                    np.minimum(least, pricer.fill(share, 0, ends).seconds, out=least)
            # Rounded, so that equal computers tie.
            self._seconds[key] = np.minimum.accumulate(least[::-1])[::-1].astype(np.float32)
        return self._seconds[key]
