from msgspec.structs import replace

from packtrain.planning.adjusting import with_boundary, with_layers
from packtrain.planning.values.computers import Device
from packtrain.planning.values.plan import Placement, Rule
from packtrain.planning.values.rules import with_attention_on, with_experts_spread
from packtrain.ui.actions.drafting import DraftActions
from packtrain.ui.load_draft import without_ui_placeholders


class PlaceActions(DraftActions):
    """Changes to where and how the chosen model is to run."""

    def choose(self, **fields: object) -> None:
        """Takes the fields of Placement."""
        self._place(replace(self._draft.placement, **fields))

    def set_manual(self, is_manual: bool) -> None:
        self.choose(split=self._draft.split() if is_manual else ())

    def set_allowed(self, device_id: str, is_allowed: bool) -> None:
        """In Manual, a device that is ticked gets an even share of the layers."""
        if split := self._draft.placement.split:
            users = sum(1 for each, layers in split if layers and each != device_id) + 1
            return self.set_layers(device_id, max(1, self._draft.layers // users) if is_allowed else 0)
        others = tuple(each for each in self._draft.placement.excluded if each != device_id)
        self.choose(excluded=others if is_allowed else (*others, device_id))

    def set_layers(self, device_id: str, count: int) -> None:
        self.choose(split=with_layers(self._draft.split(), device_id, count, self._draft.devices))

    def move_boundary(self, left_id: str, right_id: str, left_count: int) -> None:
        self.choose(split=with_boundary(self._draft.split(), left_id, right_id, left_count))

    def add_rule(self) -> None:
        self.choose(rules=(*self._draft.placement.rules, Rule("", self._draft.devices[0].id)))

    def change_rule(self, index: int, **fields: str) -> None:
        rules = self._draft.placement.rules
        self.choose(rules=(*rules[:index], replace(rules[index], **fields), *rules[index + 1 :]))

    def remove_rule(self, index: int) -> None:
        rules = self._draft.placement.rules
        self.choose(rules=(*rules[:index], *rules[index + 1 :]))

    def keep_experts_here(self, attention: Device) -> None:
        here = next(each for each in self._draft.devices if each.is_local and not each.is_gpu)
        self._place(with_attention_on(self._draft.placement, attention, here))

    def spread_experts(self) -> None:
        """Over the devices that are ticked, or in Manual over those that have layers."""
        draft, placement = self._draft, without_ui_placeholders(self._draft.placement)
        ids = dict(placement.split) or {each.id for each in draft.devices} - set(placement.excluded)
        if draft.model:
            devices = [each for each in draft.devices if each.id in ids]
            self._place(with_experts_spread(draft.placement, draft.model.header.profile, devices))

    def _place(self, placement: Placement) -> None:
        self._plan_with(choice=placement, problem="")
