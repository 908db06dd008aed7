"""Why an estimate or a rollout is outside of what a fleet model was validated on."""

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.models.grid.estimation.model import RANGES, Fleet
from voltfold.models.grid.estimation.settings import NAMES
from voltfold.models.grid.estimation.window import Reading

ROUGH = 0.1  # a relative standard deviation
# Between the encoder's ln z_e and the fit's. The first sets a swing's frequency, whose error adds
# up from period to period.
LARGEST_APART = np.array([0.003, 0.05])
MOST_NAMED = 3


def parameter_reasons(
    fleet: Fleet, quiet: Flags, deviation: Reals, apart: Flags, largest: float = ROUGH
) -> dict[int, str]:
    reasons = {}
    for index, source in enumerate(fleet.grid.sources):
        if quiet[index]:
            reason = "the window is too quiet to tell its parameters; send one with a larger swing"
        elif deviation[index] > largest:
            reason = (
                f"the window tells its parameters only to {deviation[index]:.0%}; send one that is"
                " longer, less noisy or livelier"
            )
        elif apart[index]:
            reason = "the encoder's answer does not fit the window; set refine to true"
        else:
            continue
        reasons[index] = f"Source at bus {source.bus}: {reason}."
    return reasons


def window_reasons(
    fleet: Fleet, reading: Reading, unexplained: Flags, signal_limits: Reals | None
) -> list[str]:
    sources = fleet.grid.sources
    reasons = [
        f"Source at bus {sources[index].bus}: no parameters make the model follow the window. Its"
        " set point, a branch at its bus or its kind of control may differ from the grid's."
        for index in np.flatnonzero(unexplained)
    ]
    if signal_limits is not None:
        # Smoothed, as the noise on one sample is no departure.
        inputs = reading.signals.inputs.reshape(reading.pieces, len(sources), -1, 5)
        inputs = (inputs[:, :, :-2] + inputs[:, :, 1:-1] + inputs[:, :, 2:]) / 3
        low, high = signal_limits[:, None, :, 0], signal_limits[:, None, :, 1]
        reasons += [
            f"Source at bus {sources[index].bus}: it swings further in the window than the model"
            " was validated on."
            for index in np.flatnonzero(((inputs < low) | (inputs > high)).any(axis=(0, 2, 3)))
        ]
    return reasons


def range_reasons(fleet: Fleet, values: Reals) -> list[str]:
    """For one scenario's parameters, (source, parameter)."""
    low, high = fleet.weights[RANGES].numpy().T
    return first_few(
        [
            f"Source at bus {fleet.grid.sources[source].bus}: its {NAMES[k]} of"
            f" {values[source, k]:.4g} is outside the validated range, {low[k]:g} to {high[k]:g}."
            for source, k in np.argwhere((values < low) | (values > high))
        ]
    )


def first_few(reasons: list[str]) -> list[str]:
    more = len(reasons) - MOST_NAMED
    return reasons if more < 2 else [*reasons[:MOST_NAMED], f"There are {more} more like these."]
