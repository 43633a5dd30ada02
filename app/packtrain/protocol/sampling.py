"""How a reply's tokens are chosen: what a request asks for, and what a model has of its own."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

# How long a model reasons before it answers.
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)

Temperature = Annotated[float, Meta(ge=0, le=10)]
TopK = Annotated[int, Meta(ge=-1, lt=2**31)]
Proportion = Annotated[float, Meta(ge=0, le=1)]
RepeatPenalty = Annotated[float, Meta(ge=0.1, le=10)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]


class Sampling(Struct, frozen=True):
    """How a reply's tokens are chosen, and how many there may be. None leaves a choice to the model."""

    temperature: Temperature | None = None
    seed: int | None = None
    max_tokens: int | None = None
    # Go on past the model's own end, for timing.
    endless: bool = False
    top_k: TopK | None = None
    top_p: Proportion | None = None
    min_p: Proportion | None = None
    effort: Effort | None = None
    # Against the reply's own tokens.
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repeat_penalty: RepeatPenalty | None = None
    # Token ids, and what is added to their logits.
    logit_bias: tuple[tuple[int, float], ...] = ()


class SamplingDefaults(Struct, frozen=True):
    """The values for what a request leaves open: those in the model's file, or else these."""

    temperature: Temperature = 0.7
    top_k: TopK = 40
    top_p: Proportion = 0.95
    min_p: Proportion = 0.05
    repeat_penalty: RepeatPenalty = 1.0

    def overridden_by(self, sampling: Sampling) -> "SamplingDefaults":
        pairs = ((getattr(sampling, name), getattr(self, name)) for name in self.__struct_fields__)
        return SamplingDefaults(*(own if asked is None else asked for asked, own in pairs))


class Efforts(Struct, frozen=True):
    """The effort levels that a model's template has. One with only a switch has "none" and "medium"."""

    # From the lowest up. Empty if the template leaves no choice.
    levels: Annotated[tuple[Effort, ...], Meta(max_length=len(EFFORTS))] = ()
    # The one that it takes unless it is told.
    default: Effort | None = None

    def nearest(self, wanted: Effort | None) -> Effort | None:
        """The level that a request gets. Of two that are equally near, it is the higher."""
        if wanted is None or not self.levels:
            return self.default
        return min(reversed(self.levels), key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(wanted)))
