"""Why an estimate or a rollout is outside of what a model's encoder was validated on."""

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices.learned.learned_droop import LearnedDroop
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.models.grid.estimation.estimator import Estimate, Estimator, SourceEstimate
from voltfold.models.grid.estimation.settings import OF_THE_SWING

ROUGH = 0.1  # a relative standard deviation
# Of a window that a model follows, as a share of how far the current moves. A real machine is never
# just like its model, while a fleet model is of its grid's simulator.
LARGEST_MISFIT, FLEET_MISFIT = 0.1, 0.005
ROUNDING = 1e-9  # of a value at a range's end
MOST_NAMED = 3
NOTHING_SHOWN = (
    "The window shows no parameter: the measured units trip in it, or have none to estimate."
)


def estimate_reasons(estimator: Estimator, found: Estimate) -> list[str]:
    """Empty if it is inside."""
    measured = np.isin(np.arange(len(found.multiples)), found.reading.sources)
    reasons = [
        *window_reasons(estimator, found),
        *parameter_reasons(estimator, found, estimator.tuning.has & measured[:, None]),
        *range_reasons(estimator, found.multiples),
    ]
    return reasons or ([NOTHING_SHOWN] if np.isnan(found.multiples).all() else [])


def parameter_reasons(estimator: Estimator, found: Estimate, needed: Flags) -> list[str]:
    """`needed` is (source, name). Many a good window shows no droop or gain, so those pass."""
    tuning, reasons = estimator.tuning, []
    needed = needed & np.isin(tuning.names, OF_THE_SWING)
    needed &= found.reading.networks[-1].online[:, None]
    for source in np.flatnonzero(needed.any(axis=1)).tolist():
        deviation = found.window_deviation[source, needed[source]].max()
        if np.isnan(deviation):
            reason = "the window is too quiet to tell its parameters; send one with a larger swing"
        elif deviation > ROUGH:
            reason = (
                f"the window tells its parameters only to {deviation:.0%}; send one that is"
                " longer, less noisy or livelier"
            )
        else:
            continue
        reasons.append(f"Source at bus {tuning.grid.sources[source].bus}: {reason}.")
    return reasons


def window_reasons(estimator: Estimator, found: Estimate) -> list[str]:
    """What no choice of parameters would mend."""
    largest = FLEET_MISFIT if estimator.card.settings else LARGEST_MISFIT
    unexplained, too_far = [], []
    for source, each in found.sources.items():
        fit, bus = each.fit, estimator.tuning.grid.sources[source].bus
        step = each.posterior.step_share * fit.model.rating_pu / fit.terminal.movement_pu
        if not max(each.misfit, step) <= largest:
            unexplained.append(
                f"Source at bus {bus}: no parameters make the model follow the window. Its set"
                " point, a branch at its bus or its kind of control may differ from the grid's."
            )
        elif _swings_too_far(estimator, each):
            too_far.append(
                f"Source at bus {bus}: it swings further in the window than the model was"
                " validated on."
            )
    return unexplained + too_far


def _swings_too_far(estimator: Estimator, found: SourceEstimate) -> bool:
    """A machine's physics holds beyond its validated ranges, and a network's answers do not."""
    model, data, tuning = found.fit.model, found.fit.terminal.data, estimator.tuning
    if len(model.units) > 1 or not isinstance(model.units[0].generator, NeuralDroop | LearnedDroop):
        return False
    at_rest = data.equilibrium_voltage * data.equilibrium_current.conjugate()
    power = data.voltage[:, 0] * data.current[:, 0].conj() - at_rest - data.setpoint_step_pu
    power = power[data.readable & (data.weight_s > 0)] / model.rating_pu
    low, high = tuning.signal_limits[tuning.units.first_signal[model.members[0]] :][:2].T
    changes = np.c_[power.real, power.imag]
    return bool(((changes < low) | (changes > high)).any())


def beyond(bounds: Reals, multiples: Reals) -> Flags:
    """Never where a multiple is NaN."""
    low, high = bounds[..., 0] * (1 - ROUNDING), bounds[..., 1] * (1 + ROUNDING)
    return np.asarray((multiples < low) | (multiples > high))


def range_reasons(estimator: Estimator, multiples: Reals) -> list[str]:
    """For one scenario's multiples, (source, name)."""
    tuning, reasons = estimator.tuning, []
    for source, k in np.argwhere(beyond(estimator.bounds, multiples)).tolist():
        own = tuning.values[source, k]
        low, high = own * estimator.bounds[source, k]
        reasons.append(
            f"Source at bus {tuning.grid.sources[source].bus}: its {tuning.names[k]} of"
            f" {own * multiples[source, k]:.4g} is outside the validated range, {low:.4g} to"
            f" {high:.4g}."
        )
    return first_few(reasons)


def first_few(reasons: list[str]) -> list[str]:
    more = len(reasons) - MOST_NAMED
    return reasons if more < 2 else [*reasons[:MOST_NAMED], f"There are {more} more like these."]
