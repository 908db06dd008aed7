"""The physical device models of `grid_cases.devices`, as the simulator evaluates them."""

import math

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    MAGNITUDE_RATE,
    W_RATE,
    ClassicalMachine,
    Device,
    Droop,
    SaturatingDroop,
    VirtualOscillator,
    W,
)
from voltfold.grid_cases.grid import Grid
from voltfold.models.grid.compiled.jit import inlined
from voltfold.models.grid.compiled.records import Law

DROOP, CLASSICAL, SATURATING_DROOP, OSCILLATOR = range(4)


def physical_law(grid: Grid) -> Law:
    count = len(grid.sources)
    rows = np.array([_packed(s.device, grid.frequency_hz) for s in grid.sources]).reshape(count, 5)
    # The weights are unused, but their shapes give the number of states and signals.
    hidden, output = np.zeros((count, 0, W + 2)), np.zeros((count, W_RATE + 1, W + 2))
    return Law(rows[:, 0].astype(np.int64), rows[:, 1:].copy(), hidden, output)


def _packed(device: Device, frequency_hz: float) -> tuple[float, ...]:
    match device:
        case Droop():
            return DROOP, device.k_p, device.tau_p_s, device.k_q, device.tau_q_s
        case ClassicalMachine():
            return CLASSICAL, device.inertia_s, device.damping_pu, 2 * math.pi * frequency_hz, 0
        case SaturatingDroop():
            return SATURATING_DROOP, device.k_p, device.tau_p_s, 0, 0
        case VirtualOscillator():
            return OSCILLATOR, device.eta, device.alpha, 0, 0


@inlined
def physical_rates(
    law: Law,
    source: int,
    setpoint: complex,
    rest_emf: float,
    signals: Reals,
    rates: Reals,
    lane: int,
) -> None:
    dp, dq, de, w = signals[DP, lane], signals[DQ, lane], signals[DE, lane], signals[W, lane]
    kind, constants = law.kind[source], law.constants[source]
    angle_rate, magnitude_rate, w_rate = w, 0.0, 0.0
    if kind == DROOP:
        k_p, tau_p_s, k_q, tau_q_s = constants[0], constants[1], constants[2], constants[3]
        w_rate = (-w - k_p * dp) / tau_p_s
        magnitude_rate = (-de - k_q * dq) / tau_q_s
    elif kind == CLASSICAL:
        inertia_s, damping_pu, nominal_rad_s = constants[0], constants[1], constants[2]
        w_rate = (-nominal_rad_s * dp - damping_pu * w) / (2 * inertia_s)
    elif kind == SATURATING_DROOP:
        k_p, tau_p_s = constants[0], constants[1]
        w_rate = (-w - 0.3 * w * math.tanh(w * w) - 1.5 * k_p * math.tanh(dp / 1.5)) / tau_p_s
        magnitude_rate = (-de - 0.1 * dq - 0.03 * dp) / 2
    else:
        eta, alpha, emf = constants[0], constants[1], rest_emf + de
        n = (emf / rest_emf) ** 2 - 1
        magnitude_rate = emf * eta * ((setpoint.imag * n - dq) / rest_emf**2 - alpha * n)
        angle_rate = eta * (setpoint.real * n - dp) / rest_emf**2
    rates[MAGNITUDE_RATE, lane], rates[ANGLE_RATE, lane] = magnitude_rate, angle_rate
    rates[W_RATE, lane] = w_rate
