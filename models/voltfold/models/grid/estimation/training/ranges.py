"""Which ranges of parameters a fleet model can be trained or augmented on."""

from dataclasses import replace
from itertools import product

import numpy as np

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.estimation.calculus import WINDOW_S
from voltfold.models.grid.estimation.settings import (
    LARGEST,
    SMALLEST,
    FleetCard,
    Ranges,
    WiderRanges,
)

FASTEST_HZ = 5.0  # the window's modes reach 8 Hz, and its smoothing is exact up to about here
LONGEST_TAU_S = 10 * WINDOW_S  # slower damping does not show in a window
# Inertia that falls is what augmentation is for, so tau_p_s widens mostly downwards.
WIDENING = {"k_p": (0.875, 19 / 12), "tau_p_s": (0.2, 1.1)}


def check_ranges(grid: Grid, ranges: Ranges) -> None:
    if ranges.tau_p_s[1] > LONGEST_TAU_S:
        raise InputError(
            "ranges.tau_p_s",
            f"a window of {WINDOW_S:g} s cannot tell time constants above {LONGEST_TAU_S:g} s"
            " apart; lower the upper end.",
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
            for end, by in zip(pair, WIDENING[name], strict=True)
        ]
        for name, pair in ranges
    }
    return Ranges.model_validate(wider)


def widened(card: FleetCard, wanted: WiderRanges | None) -> Ranges:
    given = wanted.model_dump(exclude_none=True) if wanted else {}
    if not given and not card.augmentations:
        return usual_widening(card.ranges)
    ranges = Ranges.model_validate(card.ranges.model_dump() | given)
    if not ranges.covers(card.settings.ranges):
        raise InputError(
            "ranges",
            f"must cover those that the model was trained on, {card.settings.ranges}: augmentation"
            " widens a model's ranges, and cannot move them.",
        )
    return ranges
