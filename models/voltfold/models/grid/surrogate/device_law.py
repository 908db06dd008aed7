"""Learned source equations in the form that the engines evaluate."""

from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices import MEASURED_SIGNALS, VOLTAGE_RATES


@dataclass(frozen=True, eq=False)
class DeviceLaw:
    """For each source, with its signals s = (dp, dq, dv, de, hidden states):

    units = activation(hidden_weights [s, 1]), where activation(z) = z / sqrt(1 + z^2)
    (d|e|/dt, d(angle)/dt, hidden states' rates) = output_weights [s, 1, units]
    """

    impedance_pu: Complexes  # (source,) on the grid's base; 0: the source holds its bus's voltage
    hidden_weights: Reals  # (source, unit, signal + 1)
    output_weights: Reals  # (source, rate, signal + 1 + unit)

    @classmethod
    def frozen(cls, sources: int) -> "DeviceLaw":
        """Sources that hold their bus's voltage and never move."""
        inputs = MEASURED_SIGNALS + 1
        return cls(
            np.zeros(sources, dtype=complex),
            np.zeros((sources, 0, inputs)),
            np.zeros((sources, VOLTAGE_RATES, inputs)),
        )

    @property
    def signals(self) -> int:
        return int(self.hidden_weights.shape[2]) - 1

    @property
    def slopes(self) -> Reals:
        """(source, rate, signal) at the operating point."""
        steepness = (1 + self.hidden_weights[:, :, -1:] ** 2) ** -1.5
        through_units = self.output_weights[:, :, self.signals + 1 :] @ (
            steepness * self.hidden_weights[:, :, :-1]
        )
        return np.asarray(self.output_weights[:, :, : self.signals] + through_units)
