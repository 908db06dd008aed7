"""Physical models of sources, with parameters per unit of the source's own rating.

A source is a voltage e behind an impedance. It reacts to these local signals, each measured from
the operating point: dp and dq (power into the grid, at the terminal), dv (terminal magnitude),
de (magnitude of e) and w (its frequency deviation in rad/s).
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.strict import Strict

# Columns of a device's slopes. Hidden states follow the measured signals; the first is w.
DP, DQ, DV, DE, W = range(5)
MEASURED_SIGNALS = W
# Rows: d|e|/dt, d(angle of e)/dt, then the hidden states' rates.
MAGNITUDE_RATE, ANGLE_RATE, W_RATE = range(3)
VOLTAGE_RATES = W_RATE

Reactance = Annotated[float, Field(ge=0, le=10)]
TimeConstant = Annotated[float, Field(ge=1e-3, le=1e4)]
Gain = Annotated[float, Field(ge=0, le=1e4)]


class Droop(Strict):
    """A grid-forming inverter: tau_p dw/dt = -w - k_p dp and tau_q d|e|/dt = -de - k_q dq."""

    type: Literal["droop"] = "droop"
    k_p: Gain = 15.0
    """rad/s per unit of power. 15 is a frequency droop of about 5% at 50 Hz."""
    tau_p_s: TimeConstant = 0.5
    k_q: Gain = 0.05
    tau_q_s: TimeConstant = 1.0
    x_pu: Reactance = 0.15
    """Between e and the terminal. With 0 the source holds its bus's voltage itself."""


class ClassicalMachine(Strict):
    """A constant voltage behind a reactance, and the swing equation 2H ds/dt = -dp - D s.

    s = w / (2 pi f) is the speed deviation per unit.
    """

    type: Literal["classical"] = "classical"
    inertia_s: Annotated[float, Field(ge=1e-2, le=1e4)] = 5.0
    damping_pu: Annotated[float, Field(ge=-1e4, le=1e4)] = 20.0
    """There is no governor, so the default stands in for a frequency droop of 5%."""
    x_pu: Reactance = 0.25


class SaturatingDroop(Strict):
    """An inverter whose droop flattens and whose damping grows away from the operating point.

    tau_p dw/dt = -w - 0.3 w tanh(w^2) - 1.5 k_p tanh(dp / 1.5)
    2 d|e|/dt = -de - 0.1 dq - 0.03 dp
    """

    type: Literal["saturating_droop"] = "saturating_droop"
    k_p: Gain = 5.0
    tau_p_s: TimeConstant = 1.0
    x_pu: Reactance = 0.0


class VirtualOscillator(Strict):
    """Dispatchable virtual oscillator control with kappa = pi/2. It has no hidden state.

    With set points P, Q, V and n = |e|^2 / V^2 - 1:
    d ln|e|/dt = eta ((Q n - dq) / V^2 - alpha n) and d(angle)/dt = eta (P n - dp) / V^2.
    """

    type: Literal["dvoc"] = "dvoc"
    eta: Gain = 0.003
    alpha: Gain = 5.0
    x_pu: Reactance = 0.0


Device = Annotated[
    Droop | ClassicalMachine | SaturatingDroop | VirtualOscillator, Field(discriminator="type")
]


def slopes(device: Device, frequency_hz: float, power_pu: complex, emf_pu: float) -> Reals:
    """The device's equations linearised at its operating point: (rate, signal)."""
    result = np.zeros((VOLTAGE_RATES + 1, MEASURED_SIGNALS + 1))
    result[ANGLE_RATE, W] = 1.0
    match device:
        case Droop():
            result[W_RATE, [DP, W]] = -device.k_p / device.tau_p_s, -1 / device.tau_p_s
            result[MAGNITUDE_RATE, [DQ, DE]] = -device.k_q / device.tau_q_s, -1 / device.tau_q_s
        case ClassicalMachine():
            result[W_RATE, [DP, W]] = -2 * math.pi * frequency_hz, -device.damping_pu
            result[W_RATE] /= 2 * device.inertia_s
        case SaturatingDroop():
            result[W_RATE, [DP, W]] = -device.k_p / device.tau_p_s, -1 / device.tau_p_s
            result[MAGNITUDE_RATE, [DP, DQ, DE]] = -0.015, -0.05, -0.5
        case VirtualOscillator():
            gain = device.eta / emf_pu**2
            result[ANGLE_RATE, [DP, DE, W]] = -gain, 2 * gain * power_pu.real / emf_pu, 0.0
            recovery = 2 * (gain * power_pu.imag - device.eta * device.alpha)
            result[MAGNITUDE_RATE, [DQ, DE]] = -gain * emf_pu, recovery
            result[W_RATE, W] = -1.0  # w is unused here; any decay keeps it out of the way
    return result
