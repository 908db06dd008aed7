"""How an encoder is trained and augmented, and what a model's card records of that."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.strict import Strict

SMALLEST, LARGEST = 1e-2, 1e3  # of a range's ends


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("must be [lowest, highest], with the lowest first")
    return pair


def _left_out() -> Any:
    return Field(None, exclude_if=lambda value: value is None)


_Bound = Annotated[float, Field(ge=SMALLEST, le=LARGEST)]
Range = Annotated[tuple[_Bound, _Bound], AfterValidator(_rising)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Runs = Annotated[int, Field(ge=20, le=10_000)]
Epochs = Annotated[int, Field(ge=1, le=2000)]
LearnerName = Literal["aphynity", "hvae"]
Share = Annotated[float, Field(ge=0)]


class Ranges(Strict):
    """[lowest, highest] of each parameter that can be estimated, the same for every source."""

    inertia_s: Range | None = _left_out()
    droop_pu: Range | None = _left_out()
    avr_gain: Range | None = _left_out()
    k_p: Range | None = _left_out()
    tau_p_s: Range | None = _left_out()

    @property
    def given(self) -> dict[str, tuple[float, float]]:
        return {name: ends for name, ends in self if ends}

    def __str__(self) -> str:
        return " and ".join(
            f"{n} from {low:g} to {high:g}" for n, (low, high) in self.given.items()
        )


NAMES = tuple(Ranges.model_fields)
# These set how fast a unit swings. The first that a source has is searched for over its range.
OF_THE_SWING = "inertia_s", "tau_p_s", "k_p"


class FleetSettings(Strict):
    learner: LearnerName = "hvae"
    ranges: Ranges = Ranges(k_p=(4, 6), tau_p_s=(2, 5))
    """What the simulated runs draw their parameters from. The learner is told none of them."""
    noise_pu: Annotated[float, Field(ge=1e-5, le=1e-3)] = 1e-4
    """On each part of each voltage."""
    runs: Runs = 1000
    epochs: Epochs = 30
    seed: Seed = 0


class AugmentSettings(Strict):
    ranges: Ranges | None = None
    scale: Ranges | None = _left_out()
    """As multiples of each unit's own value."""
    runs: Runs | None = None
    """Synthetic ones. By default from 20 to 1000: fewer, the more sources there are."""
    epochs: Epochs = 30
    seed: Seed = 0
    learner: LearnerName | None = _left_out()
    """By default that of the model's encoder, or else hvae."""


class Margin(Strict):
    """The fit's relative standard deviation is multiplied by `factor`, and `floor` is added in
    quadrature, so that the 95% intervals hold on the validation windows."""

    factor: Annotated[float, Field(ge=1)] = 1.5
    floor: Share = 0.015


class EncoderCard(Strict):
    learner: LearnerName = "hvae"
    settings: FleetSettings | None = None
    """Of a fleet model."""
    augmentations: tuple[AugmentSettings, ...] = ()
    ranges: Ranges = Ranges()
    """With `scale`, the parameters that the model was validated on."""
    scale: Ranges = Ranges()
    """As multiples of each unit's own value, before any estimate was stored."""
    parameter_error: float = 1.0
    """The encoder's mean relative error of inertia_s, k_p and tau_p_s on held-out windows."""
    refined_parameter_error: float = 1.0
    margins: Mapping[str, tuple[Margin, Margin]] = {}
    """By parameter: of the encoder's answer, and of the refined one."""
    doubts: Mapping[str, Mapping[str, Share]] = {}
    """By source bus: the relative standard deviation of the model's own values. A window shows
    multiples of those, so no estimate is surer."""
    rollout_error: Share = 0.0
    """What a rollout's error estimate gains, in quadrature, once the parameters are about half as
    large again as the model's own. It goes with the logarithm of that ratio."""
    stored: Mapping[str, Mapping[str, _Bound]] = {}
    """By source bus: the estimates that this version holds, as multiples of the trained values."""

    @property
    def validated(self) -> str:
        multiples = f"multiples of {self.scale}" if self.scale.given else ""
        return " and ".join(filter(None, [str(self.ranges), multiples]))


class TrainedEncoder(NamedTuple):
    card: EncoderCard
    weights: dict[str, Reals]  # the networks'
