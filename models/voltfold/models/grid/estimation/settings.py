"""How a fleet model is trained and augmented, and what its card records of that."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from voltfold.grid_cases.strict import Strict

NAMES = "k_p", "tau_p_s"  # the order of every array's last axis
SMALLEST, LARGEST = 1e-2, 1e3  # of a range's ends


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("must be [lowest, highest], with the lowest first")
    return pair


_Bound = Annotated[float, Field(ge=SMALLEST, le=LARGEST)]
Range = Annotated[tuple[_Bound, _Bound], AfterValidator(_rising)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Runs = Annotated[int, Field(ge=20, le=10_000)]
Epochs = Annotated[int, Field(ge=1, le=2000)]


class Ranges(Strict):
    """Each is [lowest, highest], the same for every source."""

    k_p: Range
    """rad/s per unit of the source's rating."""
    tau_p_s: Range

    def covers(self, other: "Ranges") -> bool:
        pairs = zip(dict(self).values(), dict(other).values(), strict=True)
        return all(ours[0] <= theirs[0] and theirs[1] <= ours[1] for ours, theirs in pairs)

    def __str__(self) -> str:
        return " and ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in self)


class WiderRanges(Strict):
    """One that is left out stays as the model has it."""

    k_p: Range | None = None
    tau_p_s: Range | None = None


class FleetSettings(Strict):
    learner: Literal["aphynity", "hvae"] = "hvae"
    ranges: Ranges = Ranges(k_p=(4, 6), tau_p_s=(2, 5))
    """What the simulated runs draw their parameters from. The learner is told none of them."""
    noise_pu: Annotated[float, Field(ge=1e-5, le=1e-3)] = 1e-4
    """On each part of each voltage."""
    runs: Runs = 3000
    epochs: Epochs = 40
    seed: Seed = 0


class AugmentSettings(Strict):
    ranges: WiderRanges | None = None
    """By default those of the last augmentation, or else the training ranges widened."""
    runs: Runs = 3000
    """Synthetic ones."""
    epochs: Epochs = 30
    seed: Seed = 0


class FleetCard(Strict):
    settings: FleetSettings
    augmentations: tuple[AugmentSettings, ...] = ()
    ranges: Ranges
    """The parameters that the model was validated on."""
    parameter_error: float
    """The encoder's mean relative error of k_p and tau_p_s, on held-out windows in `ranges`."""
    refined_parameter_error: float
