"""How far one set of rollouts is from another, as a share of the error of "nothing changes"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.grid_cases.scenarios.events import LONGEST_FAULT_S
from voltfold.grid_cases.scenarios.timeline import Timeline

# A disturbance with less effect than this, such as a load step at an infinite bus, has none.
NO_EFFECT_MSE = 1e-14


class Errors(NamedTuple):
    """Mean squares over real and imaginary parts, buses and samples, each (scenario,).

    The *swing* is what is left of the voltages once the turn that all buses share is taken out.
    The *drift* has that turn left in.
    """

    swing_mse: Reals
    swing_size: Reals  # the same of "nothing changes"
    drift_mse: Reals
    drift_size: Reals

    @property
    def swing(self) -> Reals:
        return np.sqrt(self.swing_mse / np.maximum(self.swing_size, NO_EFFECT_MSE))

    @property
    def drift(self) -> Reals:
        return np.sqrt(self.drift_mse / np.maximum(self.drift_size, NO_EFFECT_MSE))

    @property
    def worse(self) -> Reals:
        return np.maximum(self.swing, self.drift)

    def beyond(self, noise_pu: float) -> "Errors":
        """No model can predict the noise of a recording, so it is not held against one."""
        swing, drift = ((mse - noise_pu**2).clip(min=0) for mse in self[::2])
        return self._replace(swing_mse=swing, drift_mse=drift)


def errors_between(ours: Complexes, true: Complexes, start: Complexes, counted: Flags) -> Errors:
    """Of (scenario, time, bus), from `start` (scenario, bus), at `counted` (scenario, time).

    `ours` may have several rollouts in a row for each scenario. Samples that the truth lacks are
    left out. Those that ours lacks count as "nothing changes".
    """
    from voltfold.models.grid.surrogate.mean_squares import mean_squares  # it brings Numba

    found = np.zeros((len(ours), len(Errors._fields)))
    voltages = (np.require(v, complex, ["C", "W"]) for v in (ours, true, start))
    mean_squares(*voltages, np.require(counted, bool, ["C", "W"]), found)
    return Errors._make(found.T)


def outside_faults(timelines: Sequence[Timeline], time_s: Reals) -> Flags:
    """(scenario, time). The network alone gets most of a fault's dip right, which would flatter.

    A fault that outlasts all protection hides nothing further.
    """
    counted = np.ones((len(timelines), len(time_s)), dtype=bool)
    for flags, timeline in zip(counted, timelines, strict=True):
        for network in timeline.networks:
            first, end = time_s.searchsorted((network.start_s, network.start_s + LONGEST_FAULT_S))
            flags[first:], flags[first:end] = True, not network.state.faulted
    return counted | ~counted.any(axis=1, keepdims=True)


def common_turn(v: Complexes, start: Complexes) -> Reals:
    """(..., 1) in radians."""
    per_start = np.divide(1, start, out=np.zeros_like(start), where=start != 0)
    return np.asarray(np.angle((v * per_start).sum(axis=-1, keepdims=True)))
