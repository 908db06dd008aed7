"""The encoder's fixed first layer: weighted least squares on a window, and features from it.

The frequency loop dw/dt = -a dp - b w is linear in a = k_p/tau_p and b = 1/tau_p. A fit of those
two is biased by whatever the devices do beyond the expert, but in a way that depends on only a few
numbers: how some generic bends of dp and w leak into the fit. The networks learn the rest.
"""

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.learned.neural_droop import DE, DP, DQ, W
from voltfold.models.grid.estimation.calculus import MODES, calculus
from voltfold.models.grid.estimation.signals import Signals
from voltfold.models.hybrid.system import OBSERVED, Windows

# Keys of the windows. What is observed is the modes of the angle, then those of de, over the noise.
INPUTS, SPACING_S, WEIGHTS, _SOLVERS, _LEAKS = "inputs", "spacing", "weights", "solvers", "leaks"
POWER_BENDS, SPEED_BENDS = (1.0, 2.5), (0.5, 1.2)  # where they bend: pu of rating, and rad/s
VOLTAGE_SIGNALS = [DP, DQ, DE]
FEATURES = 27
SMALLEST_RATE = 0.02  # of a and b, so that a quiet window still has a logarithm
_BEND_SHARE = 0.5  # how large the bends' coefficients are expected to be, as a share of a
_LARGEST_RATE = 100.0
_VOLTAGE_SLOPES = np.array([0.3, 0.3, 3.0])  # likewise expected sizes


def as_windows(signals: Signals, noise_pu: float, known_drive: Reals | None = None) -> Windows:
    """In double precision. `noise_pu` is the model's, so that the features ignore the real one.

    The weights depend on a, which is fitted row by row unless `known_drive` (row, 1) gives it.
    """
    operators, step_s = calculus(), signals.step_s[:, None]
    dp, speed = signals.inputs[..., DP], signals.inputs[..., W]
    bends = [_bend(dp, size) for size in POWER_BENDS] + [_bend(speed, s) for s in SPEED_BENDS]
    terms = -np.stack([dp, speed, *bends], axis=1) @ (operators.modes @ operators.twice).T
    terms, angle = terms * step_s[..., None] ** 2, signals.angle @ operators.modes.T
    drive, broad = np.full((len(angle), 1), 2.0), np.full((len(angle), 2), _LARGEST_RATE)
    for _ in range(3):
        weights = _mode_weights(signals, drive if known_drive is None else known_drive) / noise_pu
        design = terms * weights[:, None]
        plain = _solver(design[:, :2], broad)
        drive = (plain @ (angle * weights)[..., None])[:, 0].clip(SMALLEST_RATE, _LARGEST_RATE)
    count = 2 + len(POWER_BENDS)
    bent = _solver(design[:, :count], np.c_[broad, _BEND_SHARE * drive.repeat(count - 2, axis=1)])
    voltage_terms = signals.inputs[..., VOLTAGE_SIGNALS].mT @ (operators.modes @ operators.once).T
    voltage = _solver(voltage_terms * step_s[..., None] / noise_pu, _VOLTAGE_SLOPES[None])
    sizes = np.sqrt((signals.inputs[..., [DP, DQ, W]] ** 2).mean(axis=1))
    unsure = np.linalg.norm(np.concatenate([plain, bent[:, :2]], axis=1), axis=2)
    leaks = (plain @ design[:, 2:].mT).reshape(len(angle), -1)
    magnitude = signals.inputs[..., DE] @ operators.modes.T / noise_pu
    arrays = {
        OBSERVED: np.c_[angle * weights, magnitude],
        INPUTS: signals.inputs,
        SPACING_S: step_s,
        WEIGHTS: np.c_[weights, np.full_like(weights, 1 / noise_pu)],
        _SOLVERS: np.concatenate([plain, bent, voltage], axis=1),
        _LEAKS: np.c_[leaks, sizes, np.log(unsure + 1e-9)],
    }
    return {name: torch.tensor(array) for name, array in arrays.items()}


def plain_rates(windows: Windows) -> Tensor:
    """(row, 2): a and b of the expert alone."""
    fitted = windows[_SOLVERS][:, :2] @ windows[OBSERVED][:, :MODES, None]
    return fitted[..., 0].clamp(SMALLEST_RATE, _LARGEST_RATE)


def features(windows: Windows) -> Tensor:
    """(row, `FEATURES`). The first two estimate ln a and ln b."""
    solvers, observed, known = windows[_SOLVERS], windows[OBSERVED][..., None], windows[_LEAKS]
    count, bends = len(VOLTAGE_SIGNALS), len(POWER_BENDS) + len(SPEED_BENDS)
    fitted = (solvers[:, :-count] @ observed[:, :MODES])[..., 0]
    voltage = (solvers[:, -count:] @ observed[:, MODES:])[..., 0]
    rates = fitted[:, 2:4].clamp(SMALLEST_RATE, _LARGEST_RATE)
    # A bend of dp scales with a, and one of w with b. Each leak is then a relative error.
    scale = rates[:, [0] * len(POWER_BENDS) + [1] * len(SPEED_BENDS)]
    leaks = known[:, : 2 * bends].view(-1, 2, bends) * scale[:, None] / rates[..., None]
    sizes, unsure = known[:, 2 * bends : -4], known[:, -4:] - rates.log().repeat(1, 2)
    ratios = torch.cat([fitted[:, :2] / rates - 1, fitted[:, 4:] / rates[:, :1]], dim=1)
    parts = rates.log(), ratios.asinh(), leaks.flatten(1).asinh(), sizes, (sizes + 0.01).log()
    return torch.cat([*parts, unsure, voltage], dim=1)


def _bend(values: Reals, size: float) -> Reals:
    """Cubic near zero and linear far from it, like what a soft limit takes away."""
    return np.asarray(values - values / np.sqrt(1 + (values / size) ** 2))


def _mode_weights(signals: Signals, drive: Reals) -> Reals:
    """(row, mode): 1 over the noise on a mode's equation, for unit noise on the voltages.

    The current is Y v, so the measured dp is far noisier than the angle, and partly by the same
    noise. Integrated twice, it swamps the slow modes.
    """
    operators, reach = calculus(), drive * signals.step_s[:, None] ** 2
    shared = 2 * reach * signals.stiffness[:, None] * operators.in_phase
    variance = 1 + shared + (reach * signals.noise_gain[:, None] * operators.gain) ** 2
    return np.asarray(np.maximum(variance, 0.1) ** -0.5)


def _solver(design: Reals, expected: Reals) -> Reals:
    """(row, term, mode): from observations to coefficients, by ridge regression."""
    ridge = np.eye(design.shape[1]) / expected[:, None] ** 2
    return np.asarray(np.linalg.solve(design @ design.mT + ridge, design), dtype=float)
