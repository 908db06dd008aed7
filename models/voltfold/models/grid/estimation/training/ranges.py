"""Which ranges of parameters a model can be augmented on."""

from dataclasses import replace
from itertools import product

import numpy as np

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.estimation.estimator import bounds_of
from voltfold.models.grid.estimation.settings import (
    LARGEST,
    NAMES,
    SMALLEST,
    AugmentSettings,
    EncoderCard,
    Ranges,
)
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.tuning import Tuning

FASTEST_HZ = 5.0  # that samples at 25 Hz can follow
LONGEST_TAU_S = 20.0  # slower damping does not show in a window of 2 s
WIDEST_SCALE = 0.1, 10.0
MOST_ROWS = 80_000  # sources times runs
# Inertia that falls is what augmentation is for, so these widen mostly downwards.
USUAL_SCALE = dict.fromkeys(NAMES, (0.5, 2.0)) | dict.fromkeys(("inertia_s", "tau_p_s"), (0.4, 1.5))
FLEET_WIDENING = {"k_p": (0.875, 19 / 12), "tau_p_s": (0.2, 1.1)}


def check_runs(grid: Grid, runs: int | None) -> None:
    if runs and runs > (most := max(MOST_ROWS // len(grid.sources), 20)):
        raise InputError("runs", f"can be at most {most} on a grid with this many sources.")


def check_fleet_ranges(grid: Grid, ranges: Ranges) -> None:
    if not (ranges.k_p and ranges.tau_p_s):
        raise InputError("ranges", "needs k_p and tau_p_s.")
    if ranges.tau_p_s[1] > LONGEST_TAU_S:
        raise InputError(
            "ranges.tau_p_s",
            f"a window of 2 s cannot tell time constants above {LONGEST_TAU_S:g} s apart; lower"
            " the upper end.",
        )
    for k_p, tau_p_s in product(ranges.k_p, ranges.tau_p_s):
        corner = f"with k_p {k_p:g} and tau_p_s {tau_p_s:g}"
        change = {"k_p": k_p, "tau_p_s": tau_p_s}
        sources = (replace(s, device=s.device.model_copy(update=change)) for s in grid.sources)
        linear = linearise_devices(replace(grid, sources=tuple(sources)))
        if instability := linear.instability():
            raise InputError(
                "ranges", f"{corner} the grid is unstable: {instability}. Narrow them."
            )
        fastest_hz = linear.fastest_per_s() / (2 * np.pi)
        if fastest_hz > FASTEST_HZ:
            raise InputError(
                "ranges",
                f"{corner} the grid swings at {fastest_hz:.1f} Hz, and a window can follow only"
                f" {FASTEST_HZ:g} Hz. Raise the lowest tau_p_s or lower the highest k_p.",
            )


def usual_widening(ranges: Ranges) -> Ranges:
    wider = {
        name: [
            float(f"{np.clip(end * by, SMALLEST, LARGEST):.3g}")
            for end, by in zip(pair, FLEET_WIDENING[name], strict=True)
        ]
        for name, pair in ranges.given.items()
    }
    return Ranges.model_validate(wider)


def widened(tuning: Tuning, card: EncoderCard, settings: AugmentSettings) -> EncoderCard:
    """With the ranges that are asked for. Any other stays as it is, or gets the usual one."""
    ranges, scale = ((each or Ranges()).given for each in (settings.ranges, settings.scale))
    for field, given in (("ranges", ranges), ("scale", scale)):
        for name in given:
            if name not in tuning.names:
                known = " and ".join(tuning.names)
                raise InputError(
                    f"{field}.{name}", f"no unit of this model has it; they have {known}."
                )
    for name in ranges.keys() & scale.keys():
        raise InputError(f"scale.{name}", "is in ranges too; give it in one of them.")
    if card.settings and not (ranges or scale or card.augmentations):
        ranges = usual_widening(card.ranges).given
    ranges = {
        name: ends for name, ends in (card.ranges.given | ranges).items() if name not in scale
    }
    scale = USUAL_SCALE | card.scale.given | scale
    scale = {name: scale[name] for name in tuning.names if name not in ranges}
    wider = card.model_copy(update={"ranges": Ranges(**ranges), "scale": Ranges(**scale)})
    bounds = bounds_of(tuning, wider)
    if card.settings:
        _check_fleet(tuning, card.settings.ranges, bounds * tuning.values[..., None])
        return wider
    for source, k in np.argwhere(
        (bounds[..., 0] < WIDEST_SCALE[0]) | (bounds[..., 1] > WIDEST_SCALE[1])
    ):
        raise InputError(
            f"{'ranges' if tuning.names[k] in ranges else 'scale'}.{tuning.names[k]}",
            "must stay within {:g} to {:g} times each unit's own value,".format(*WIDEST_SCALE)
            + f" which is {tuning.values[source, k]:.3g} at bus {tuning.grid.sources[source].bus}.",
        )
    return wider


def _check_fleet(tuning: Tuning, trained: Ranges, ends: np.ndarray) -> None:
    """`ends` is (source, name, 2)."""
    widest = np.c_[ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)].round(9)
    widest = dict(zip(tuning.names, widest.clip(SMALLEST, LARGEST).tolist(), strict=True))
    if any(widest[n][0] > low or widest[n][1] < high for n, (low, high) in trained.given.items()):
        raise InputError(
            "ranges",
            f"must cover those that the model was trained on, {trained}: augmentation widens a"
            " model's ranges, and cannot move them.",
        )
    check_fleet_ranges(tuning.grid, Ranges.model_validate(widest))


def check_augmentable(
    model: Surrogate, card: EncoderCard | None, settings: AugmentSettings
) -> EncoderCard:
    """Its encoder's card, with the ranges that it would be augmented to."""
    if model.architecture == "dense" or not model.tuning.names:
        raise InputError(
            "model",
            "has no unit with an inertia, a droop or a regulator's gain to estimate. Use a"
            " bus-local model of machines or of grid-forming inverters.",
        )
    check_runs(model.grid, settings.runs)
    wider = widened(model.tuning, card or EncoderCard(), settings)
    return wider.model_copy(update={"learner": settings.learner or wider.learner})
