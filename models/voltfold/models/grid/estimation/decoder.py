"""The device equations that all sources of a fleet share.

    dw/dt = -a (dp + bend(dp)) - b (w + bend(w)),   d(angle)/dt = w,   d|e|/dt linear in dp, dq, de

z_e is (a, b) = (k_p/tau_p, 1/tau_p). The bends are small networks with neither value nor slope at
zero, so they cannot mimic z_e. They act on the expert's own signals, and so scale with its rates,
as a real limiter does; an added term would be wrong as soon as tau_p left its training range.
z_a shifts the bends' output weights and the voltage loop's slopes.
"""

import torch
from torch import Tensor, nn

from voltfold.grid_cases.devices.learned.neural_droop import (
    ANGLE_RATE,
    DP,
    MAGNITUDE_RATE,
    W_RATE,
    W,
)
from voltfold.models.grid.estimation import least_squares
from voltfold.models.grid.estimation.calculus import MODES, calculus
from voltfold.models.grid.estimation.least_squares import (
    INPUTS,
    SPACING_S,
    VOLTAGE_SIGNALS,
    WEIGHTS,
)
from voltfold.models.hybrid.system import HybridSystem, Windows

CODES = 2
UNITS = 4  # on each of the two signals
SIGNALS = W + 1
CODE_REACH = 0.03  # small, so that z_a cannot stand in for z_e in a single window


def activation(z: Tensor) -> Tensor:
    return z * (1 + z * z).rsqrt()


class FleetDecoder(HybridSystem):
    """Runs by playback: one source alone, on its measured signals."""

    modes_once: Tensor
    modes_twice: Tensor

    def __init__(self) -> None:
        super().__init__()
        # (dp or w, unit). The units start in mirrored pairs, but nothing keeps them so.
        self.steepness = nn.Parameter(torch.tensor([[0.5, 0.5, 1.0, 1.0], [1.0, 1.0, 2.0, 2.0]]))
        self.bias = nn.Parameter(torch.tensor([[0.3, -0.3, 0.1, -0.1], [0.8, -0.8, 0.2, -0.2]]))
        self.output = nn.Parameter(torch.zeros(2, UNITS))
        self.voltage = nn.Parameter(torch.zeros(len(VOLTAGE_SIGNALS)))
        self.output_by_code = nn.Parameter(0.1 * torch.randn(CODES, 2, UNITS))
        self.voltage_by_code = nn.Parameter(0.1 * torch.randn(CODES, len(VOLTAGE_SIGNALS)))
        operators = calculus()
        for name, integral in (("modes_once", operators.once), ("modes_twice", operators.twice)):
            self.register_buffer(name, torch.tensor(operators.modes @ integral), persistent=False)

    def summary(self, windows: Windows) -> Tensor:
        return least_squares.features(windows)

    def predict(self, windows: Windows, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        angle = (z_e[..., None] * self.fit_terms(windows, z_a)).sum(dim=1)
        magnitude = torch.zeros_like(angle) if z_a is None else self.magnitude_modes(windows, z_a)
        return torch.cat([angle, magnitude], dim=1)

    def correction(self, windows: Windows, z_e: Tensor, z_a: Tensor) -> Tensor:
        """At every fifth sample, which tells its size well enough."""
        inputs = windows[INPUTS][:, ::5]
        acceleration = -(z_e[..., None] * self._bends(inputs, z_a)).sum(dim=1)
        return torch.stack([acceleration, self._magnitude_rate(inputs, z_a)], dim=1)

    def rates(self, inputs: Tensor, z_e: Tensor, z_a: Tensor) -> tuple[Tensor, Tensor]:
        """dw/dt and d|e|/dt, each (row, sample)."""
        loops = inputs[..., [DP, W]].mT + self._bends(inputs, z_a)
        return -(z_e[..., None] * loops).sum(dim=1), self._magnitude_rate(inputs, z_a)

    def hidden_weights(self) -> Tensor:
        """(unit, signal + 1), as in a `NeuralDroop`."""
        weights = self.bias.new_zeros(2, UNITS, SIGNALS + 1)
        weights[0, :, DP], weights[1, :, W] = self.steepness
        weights[..., -1] = self.bias
        return weights.flatten(0, 1)

    def weight_terms(self, z_a: Tensor) -> Tensor:
        """(row, 3, rate, feature): a `NeuralDroop`'s output weights are (1, a, b) times these."""
        output = self._output(z_a)
        value, slope = self._at_zero(output)
        terms = z_a.new_zeros(len(z_a), 3, W_RATE + 1, SIGNALS + 1 + 2 * UNITS)
        terms[:, 0, MAGNITUDE_RATE, VOLTAGE_SIGNALS] = self._voltage(z_a)
        terms[:, 0, ANGLE_RATE, W] = 1
        for loop, signal in enumerate((DP, W)):
            row, first = terms[:, 1 + loop, W_RATE], SIGNALS + 1 + loop * UNITS
            row[:, signal], row[:, SIGNALS] = slope[:, loop] - 1, value[:, loop]
            row[:, first : first + UNITS] = -output[:, loop]
        return terms

    def fit_terms(self, windows: Windows, z_a: Tensor | None) -> Tensor:
        """(row, 2, mode): the predicted modes of the angle are z_e times these."""
        loops = windows[INPUTS][..., [DP, W]].mT
        if z_a is not None:
            loops = loops + self._bends(windows[INPUTS], z_a)
        scale = windows[SPACING_S] ** 2 * windows[WEIGHTS][:, :MODES]
        return -(loops @ self.modes_twice.to(loops).T) * scale[:, None]

    def magnitude_modes(self, windows: Windows, z_a: Tensor) -> Tensor:
        rate = self._magnitude_rate(windows[INPUTS], z_a)
        return rate @ self.modes_once.to(rate).T * windows[SPACING_S] * windows[WEIGHTS][:, MODES:]

    def _output(self, z_a: Tensor) -> Tensor:
        return self.output + CODE_REACH * torch.einsum(
            "rc,cku->rku", z_a.tanh(), self.output_by_code
        )

    def _voltage(self, z_a: Tensor) -> Tensor:
        return self.voltage + CODE_REACH * z_a.tanh() @ self.voltage_by_code

    def _at_zero(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """The units' summed value and slope at zero, each (row, 2)."""
        slopes = self.steepness * (1 + self.bias**2) ** -1.5
        return (output * activation(self.bias)).sum(dim=2), (output * slopes).sum(dim=2)

    def _bends(self, inputs: Tensor, z_a: Tensor) -> Tensor:
        """(row, 2, sample)."""
        loops, output = inputs[..., [DP, W]].mT, self._output(z_a)
        units = activation(loops[:, :, None] * self.steepness[..., None] + self.bias[..., None])
        value, slope = self._at_zero(output)
        return (output[..., None] * units).sum(dim=2) - value[..., None] - slope[..., None] * loops

    def _magnitude_rate(self, inputs: Tensor, z_a: Tensor) -> Tensor:
        return (inputs[..., VOLTAGE_SIGNALS] @ self._voltage(z_a)[..., None])[..., 0]
