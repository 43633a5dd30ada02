"""The choices made so far in the loader."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from packtrain.models.library import FoundModel
from packtrain.node.library.finder import ListedModel
from packtrain.node.loading.forecast import Forecast
from packtrain.node.loading.snapshot import PoolSnapshot
from packtrain.planning.adjusting import Split, scaled_to
from packtrain.planning.placement import nodes_named_in, within
from packtrain.planning.values.computers import Device
from packtrain.planning.values.plan import Placement
from packtrain.protocol.framing import Progress


class LoadDraft(Struct, frozen=True):
    """What the open loader shows: the model, the placement and the forecast for them."""

    # None until the libraries have answered.
    listing: tuple[ListedModel, ...] | None = None
    is_browsing: bool = True
    # A MODEL as on the command line.
    name: str = ""
    model: FoundModel | None = None
    snapshot: PoolSnapshot | None = None
    # As the user left it, now or last time. It may name devices that are away.
    choice: Placement = Placement()
    forecast: Forecast = Forecast()
    # The forecast is still that of an earlier choice.
    is_planning: bool = False
    activity: Literal["opening", "measuring", "introducing", "loading"] | None = None
    progress: Progress | None = None
    problem: str = ""

    @property
    def devices(self) -> list[Device]:
        return self.snapshot.devices if self.snapshot else []

    @property
    def layers(self) -> int:
        return self.model.header.profile.layers if self.model else 0

    @property
    def placement(self) -> Placement:
        """The choice as the controls show it: for the devices at hand, and with a split counted in layers."""
        present = within(self.choice, self.devices)
        return replace(present, split=scaled_to(present.split, self.layers))

    @property
    def away(self) -> list[str]:
        """The computers that the choice counts on in vain."""
        missing = nodes_named_in(self.choice)
        for node in nodes_named_in(self.placement):
            missing.remove(node)
        return list(dict.fromkeys(missing))

    @property
    def can_load(self) -> bool:
        return bool(self.forecast.plan) and not (self.forecast.problem or self.activity or self.is_browsing)

    def split(self) -> Split:
        """What the bar and the sliders show. If the planner finds none, there is still one to start from."""
        if split := self.placement.split:
            return split
        if plan := self.forecast.plan:
            return tuple((stage.device.id, stage.layers) for stage in plan.layout.stages)
        return ((self.devices[0].id, self.layers),)


def without_ui_placeholders(placement: Placement) -> Placement:
    """The placement less sliders at zero, blank rules, and Automatic's ticks in Manual."""
    return replace(
        placement,
        split=tuple(each for each in placement.split if each[1]),
        rules=tuple(each for each in placement.rules if each.pattern.strip()),
        excluded=() if placement.split else placement.excluded,
    )
