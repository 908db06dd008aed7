"""A source with no assumed physics: a voltage behind an impedance, steered by a neural network."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.blocks import soft_sign
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.learned.layers import Matrix, product
from voltfold.grid_cases.devices.model import IMPEDANCE, GridFormingInverter, Rates, Signals, States

# The weights' columns. Hidden states follow the measured signals; the first is the speed w.
DP, DQ, DV, DE, W = range(5)
MEASURED_SIGNALS = W
# The output weights' rows: d|e|/dt, d(angle of e)/dt, then the hidden states' rates.
MAGNITUDE_RATE, ANGLE_RATE, W_RATE = range(3)
VOLTAGE_RATES = W_RATE


class NeuralDroop(GridFormingInverter):
    """With the signals s = (dp, dq, dv, de, hidden states):

    neurons = soft_sign(hidden_weights [s, 1])
    (d|e|/dt, d(angle)/dt, hidden states' rates) = output_weights [s, 1, neurons]

    With no weights given, it holds its bus's voltage and never moves.
    """

    type: Literal["neural_droop"] = "neural_droop"
    r_pu: Annotated[float, IMPEDANCE] = 0.0
    x_pu: Annotated[float, IMPEDANCE] = 0.0
    hidden_weights: Matrix = ()
    output_weights: Matrix = ((0.0,) * (MEASURED_SIGNALS + 1),) * VOLTAGE_RATES

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        inputs = MEASURED_SIGNALS + len(self._hidden_states) + 1
        if (
            len(self.output_weights) < VOLTAGE_RATES
            or any(len(row) != inputs for row in self.hidden_weights)
            or any(len(row) != inputs + len(self.hidden_weights) for row in self.output_weights)
        ):
            raise ValueError("its weights do not fit each other")
        return self

    @property
    def impedance_pu(self) -> complex:
        return complex(self.r_pu, self.x_pu)

    @property
    def _hidden_states(self) -> list[str]:
        count = len(self.output_weights) - VOLTAGE_RATES
        return [f"hidden_{k}" if k else "speed_rad_s" for k in range(count)]

    def state_sizes(self) -> dict[str, float]:
        return dict.fromkeys(("emf_re", "emf_im", *self._hidden_states), 1.0)

    def monitored(self, x: States) -> list[Number]:
        return [getattr(x, name) for name in self._hidden_states]

    def rates(self, x: States, unit: Signals) -> Rates:
        inputs = [unit.dp, unit.dq, unit.dv, unit.de, *self.monitored(x), 1.0]
        neurons = [soft_sign(z) for z in product(self.hidden_weights, inputs)]
        rise, speed, *hidden = product(self.output_weights, inputs + neurons)
        return self.steered(unit, rise, speed) | dict(zip(self._hidden_states, hidden, strict=True))


def output_weights_for(jacobian: Reals, hidden_weights: Reals, by_neuron: Reals) -> Reals:
    """Output weights whose rates are 0 at the operating point, and have this Jacobian there.

    So an undisturbed grid stays put, and the network cannot stand in for the linear terms. Any
    leading axes are kept.
    """
    inputs, bias = hidden_weights[..., :-1], hidden_weights[..., -1:]
    value = by_neuron @ (bias / np.sqrt(1 + bias**2))
    network_jacobian = by_neuron @ (inputs * (1 + bias**2) ** -1.5)
    return np.concatenate([jacobian - network_jacobian, -value, by_neuron], axis=-1)
