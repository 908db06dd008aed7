"""The physical device models of `grid_cases.devices`, as the simulator evaluates them."""

import math
from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import DE, DP, DQ, W_RATE, W
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.parameters import filled, parameter_table, stated_parameters
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.cpu.jit import inlined
from voltfold.models.grid.simulation.cpu.lanes import Lanes, get, splat, tanh
from voltfold.models.grid.simulation.cpu.records import Fixed, Law, Solver, Stepper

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
def _constant(law: Law, work: Stepper, source: int, k: int) -> Lanes:
    if len(work.own_numbers):
        return get(work.own_numbers, source * CONSTANTS + k)
    return splat(law.constants[source, k])


@inlined
def physical_rates(
    fixed: Fixed, law: Law, net: Solver, work: Stepper, source: int
) -> tuple[Lanes, Lanes, Lanes]:
    """d|e|/dt, d(angle)/dt and dw/dt."""
    kind, first = law.kind[source], source * law.output_weights.shape[2]
    dp, dq = get(work.features, first + DP), get(work.features, first + DQ)
    de, w = get(work.features, first + DE), get(work.features, first + W)
    constants = (
        _constant(law, work, source, 0),
        _constant(law, work, source, 1),
        _constant(law, work, source, 2),
        _constant(law, work, source, 3),
    )
    if kind == DROOP:
        k_p, tau_p_s, k_q, tau_q_s = constants
        return (0.0 - de - k_q * dq) / tau_q_s, w, (0.0 - w - k_p * dp) / tau_p_s
    if kind == CLASSICAL:
        inertia_s, damping_pu, nominal_rad_s, _ = constants
        return splat(0.0), w, (nominal_rad_s * dp + damping_pu * w) / (inertia_s * -2.0)
    if kind == SATURATING_DROOP:
        k_p, tau_p_s, _, _ = constants
        pull = 0.0 - w - 0.3 * w * tanh(w * w) - 1.5 * k_p * tanh(dp / 1.5)
        return (de + 0.1 * dq + 0.03 * dp) * -0.5, w, pull / tau_p_s
    eta, alpha, _, _ = constants
    rest, rest_emf = fixed.rest_power[source], fixed.rest_emf[source]
    setpoint = get(net.source_state, source).imag * fixed.per_rating[source] + rest.real
    emf, per_square = de + rest_emf, 1 / (rest_emf * rest_emf)
    n = emf * emf * per_square - 1.0
    growth = emf * eta * ((n * rest.imag - dq) * per_square - alpha * n)
    return growth, eta * (setpoint * n - dp) * per_square, splat(0.0)
