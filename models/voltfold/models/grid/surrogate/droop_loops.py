"""Scenario parameters on a model that was trained with fixed ones.

A physical expert takes its own. A neural droop takes those of a loop that it learned as a droop
alone, tau dx/dt = -x - k input: its other terms were fitted for one k and tau, and nothing says
how they would change with them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.learned.neural_droop import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    MAGNITUDE_RATE,
    W_RATE,
    NeuralDroop,
    W,
)
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.parameters import (
    allowed_values,
    filled,
    parameter_table,
    settable,
    with_parameters,
)
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.rollouts import ScenarioUnits

NEGLIGIBLE_SHARE = 0.01  # of the droop's terms, over the validated signals
UNVALIDATED = (
    "The scenario sets parameters, but the model was validated only with those that it learned."
)


class _Loop(NamedTuple):
    gain: str
    time_constant: str
    rate: int
    input: int
    state: int


_FREQUENCY = _Loop("k_p", "tau_p_s", W_RATE, DP, W)
_VOLTAGE = _Loop("k_q", "tau_q_s", MAGNITUDE_RATE, DQ, DE)


def retuned(
    grid: Grid, units: UnitSet, signal_limits: Reals, scenarios: Sequence[Scenario]
) -> ScenarioUnits:
    reaches = np.split(np.abs(signal_limits).max(axis=1), units.first_signal[1:-1])
    loops = {
        index: _plain_loops(np.array(unit.generator.output_weights), reaches[index])
        for index, unit in enumerate(units.units)
        if isinstance(unit.generator, NeuralDroop)
    }
    bounds = list(map(settable, units.units))
    for index, plain in loops.items():
        bounds[index] = {name: allowed_values()[name] for loop in plain for name in loop[:2]}
    given = parameter_table(grid, scenarios, bounds, units)
    values = with_parameters(units, given, len(scenarios))
    none = np.full((len(scenarios), len(units.units)), np.nan)
    for index, plain in loops.items():
        place, rates = units.parameter_place(index, "output_weights"), len(reaches[index]) - 2
        slots = np.arange(place.start, place.stop).reshape(rates, -1)
        for loop in plain:
            gain, time_s = (given.get(name, none)[:, index] for name in loop[:2])
            rows, own = ~(np.isnan(gain) & np.isnan(time_s)), slots[loop.rate, list(loop[3:])]
            drive, decay = -units.parameters[own]
            gain, time_s = filled(gain[rows], drive / decay), filled(time_s[rows], 1 / decay)
            values[np.ix_(rows, own)] = np.c_[-gain / time_s, -1 / time_s]
    changed = [k for k, each in enumerate(scenarios) if any((each.parameters or {}).values())]
    return ScenarioUnits(values, trust_reasons={index: [UNVALIDATED] for index in changed})


def _plain_loops(weights: Reals, reach: Reals) -> list[_Loop]:
    # The constant is 1, and no neuron exceeds that.
    terms = np.abs(weights) * np.r_[reach, np.ones(weights.shape[1] - len(reach))]

    def only(rate: int, signals: list[int]) -> bool:
        """Whether the rate follows from these signals alone, and linearly."""
        own = terms[rate, signals].sum()
        return bool(terms[rate].sum() - own < NEGLIGIBLE_SHARE * own)

    loops = [_FREQUENCY, _VOLTAGE] if len(reach) > W and only(ANGLE_RATE, [W]) else [_VOLTAGE]
    return [
        loop
        for loop in loops
        if weights[loop.rate, loop.state] < -1e-4 and only(loop.rate, [loop.input, loop.state])
    ]
