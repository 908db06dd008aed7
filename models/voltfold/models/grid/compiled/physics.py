"""The physical device models of `grid_cases.devices`, as the simulator evaluates them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import ANGLE_RATE, DE, DP, DQ, MAGNITUDE_RATE, W_RATE, W
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.parameters import filled, parameter_table, stated_parameters
from voltfold.grid_cases.scenario import Scenario
from voltfold.models.grid.compiled.jit import inlined
from voltfold.models.grid.compiled.records import Law, Stepper

DROOP, CLASSICAL, SATURATING_DROOP, OSCILLATOR = range(4)
_KINDS = {
    "droop": DROOP,
    "classical": CLASSICAL,
    "saturating_droop": SATURATING_DROOP,
    "dvoc": OSCILLATOR,
}
CONSTANTS = 4
_ORDER = {
    DROOP: ("k_p", "tau_p_s", "k_q", "tau_q_s"),
    CLASSICAL: ("inertia_s", "damping_pu"),  # then the nominal speed
    SATURATING_DROOP: ("k_p", "tau_p_s"),
    OSCILLATOR: ("eta", "alpha"),
}


def physical_law(grid: Grid) -> Law:
    count = len(grid.sources)
    kinds = np.array([_KINDS[source.device.type] for source in grid.sources], dtype=np.int64)
    # The weights are unused, but their shapes give the number of states and signals.
    hidden, output = np.zeros((count, 0, W + 2)), np.zeros((count, W_RATE + 1, W + 2))
    return Law(kinds, physical_constants(grid, [Scenario()])[0], hidden, output)


def physical_constants(grid: Grid, scenarios: Sequence[Scenario]) -> Reals:
    """(scenario, source, constant): the grid's devices, with each scenario's `parameters`."""
    stated = [stated_parameters(source.device) for source in grid.sources]
    given = parameter_table(grid, scenarios, [list(values) for values in stated])
    constants = np.zeros((len(scenarios), len(stated), CONSTANTS))
    for index, source in enumerate(grid.sources):
        for k, name in enumerate(_ORDER[_KINDS[source.device.type]]):
            own = np.array(stated[index][name])
            constants[:, index, k] = filled(given[name][:, index], own)
        if source.device.type == "classical":
            constants[:, index, 2] = 2 * math.pi * grid.frequency_hz
    return constants


@inlined
def _constant(law: Law, work: Stepper, source: int, k: int, lane: int) -> Any:
    if len(work.own_numbers):
        return work.own_numbers[source * CONSTANTS + k, lane]
    return law.constants[source, k]


@inlined
def physical_rates(
    law: Law, source: int, setpoint: complex, rest_emf: float, work: Stepper, lane: int
) -> None:
    signals, rates = work.features, work.rates
    dp, dq, de, w = signals[DP, lane], signals[DQ, lane], signals[DE, lane], signals[W, lane]
    kind = law.kind[source]
    constants = (
        _constant(law, work, source, 0, lane),
        _constant(law, work, source, 1, lane),
        _constant(law, work, source, 2, lane),
        _constant(law, work, source, 3, lane),
    )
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
