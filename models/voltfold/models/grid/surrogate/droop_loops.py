"""Scenario parameters on a bus-local model that was trained with fixed ones.

That is sound only for a loop that the model learned as the expert alone: tau dx/dt = -x - k input.
A correction was fitted for one k and tau, and nothing says how it would change with them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices import ANGLE_RATE, DE, DP, DQ, MAGNITUDE_RATE, W_RATE, W
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.parameters import filled, parameter_table
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.rollouts import ScenarioUnits
from voltfold.models.grid.surrogate.device_law import DeviceLaw

NEGLIGIBLE_SHARE = 0.01  # of the expert's terms, over the validated signals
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
    grid: Grid, law: DeviceLaw, signal_limits: Reals, scenarios: Sequence[Scenario]
) -> ScenarioUnits:
    reach = np.abs(signal_limits).max(axis=2)
    loops = {_VOLTAGE: _is_plain(law, reach, _VOLTAGE)}
    if law.signals > W:
        turns_with_w = _only(law, reach, ANGLE_RATE, [W])
        loops = {_FREQUENCY: _is_plain(law, reach, _FREQUENCY) & turns_with_w} | loops
    names = [
        [
            n
            for loop, plain in loops.items()
            if plain[source]
            for n in (loop.gain, loop.time_constant)
        ]
        for source in range(len(grid.sources))
    ]
    given = parameter_table(grid, scenarios, names)
    weights = np.tile(law.output_weights, (len(scenarios), 1, 1, 1))
    changed = np.zeros(len(scenarios), dtype=bool)
    for loop in (loop for loop, plain in loops.items() if plain.any()):
        gain, time_s = given[loop.gain], given[loop.time_constant]
        rows, sources = np.nonzero(~(np.isnan(gain) & np.isnan(time_s)))
        drive, decay = -law.output_weights[sources, loop.rate][:, [loop.input, loop.state]].T
        gain, time_s = (
            filled(gain[rows, sources], drive / decay),
            filled(time_s[rows, sources], 1 / decay),
        )
        weights[rows, sources, loop.rate, loop.input] = -gain / time_s
        weights[rows, sources, loop.rate, loop.state] = -1 / time_s
        changed[rows] = True
    return ScenarioUnits(
        weights.reshape(*weights.shape[:2], -1),
        trust_reasons={index: [UNVALIDATED] for index in np.flatnonzero(changed).tolist()},
    )


def _is_plain(law: DeviceLaw, reach: Reals, loop: _Loop) -> Flags:
    decays = law.output_weights[:, loop.rate, loop.state] < -1e-4
    return np.asarray(decays & _only(law, reach, loop.rate, [loop.input, loop.state]))


def _only(law: DeviceLaw, reach: Reals, rate: int, signals: list[int]) -> Flags:
    """(source,) whether the rate follows from these signals alone, and linearly."""
    # The constant is 1, and no unit exceeds that.
    ones = np.ones((len(reach), law.output_weights.shape[2] - law.signals))
    terms = np.abs(law.output_weights[:, rate]) * np.c_[reach, ones]
    own = terms[:, signals].sum(axis=1)
    return np.asarray(terms.sum(axis=1) - own < NEGLIGIBLE_SHARE * own)
