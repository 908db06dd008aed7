"""What engineers read off a rollout besides voltages, each (scenario, time, element)."""

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.simulation.traces import POWER, REACTIVE_POWER, SPEED


def polar_voltages(rollouts: Rollouts) -> dict[str, Reals]:
    return {"vm_pu": np.abs(rollouts.voltages), "va_degree": np.angle(rollouts.voltages, deg=True)}


def source_outputs(rollouts: Rollouts) -> dict[str, Reals]:
    """Power into the grid, and the frequency of the source's own voltage (NaN once tripped)."""
    grid, values = rollouts.grid, rollouts.traces.sources
    return {
        "frequency_hz": grid.frequency_hz + values[..., SPEED] / (2 * np.pi),
        "p_mw": values[..., POWER] * grid.base_mva,
        "q_mvar": values[..., REACTIVE_POWER] * grid.base_mva,
    }


def branch_flows(rollouts: Rollouts) -> dict[str, Reals]:
    """Power into each branch at both ends. Only for scenarios on the grid's own matrix."""
    grid, time_s = rollouts.grid, rollouts.time_s
    power = np.empty((2, *rollouts.voltages.shape[:2], len(grid.branches)), dtype=complex)
    for index, timeline in enumerate(rollouts.timelines):
        starts_s = [network.start_s for network in timeline.networks]
        in_force = np.searchsorted(starts_s, time_s, side="right") - 1
        y = np.array([network.branch_pu.T for network in timeline.networks])[in_force]
        v_from, v_to = (rollouts.voltages[index][:, rows] for rows in grid.branch_rows.T)
        power[0, index] = v_from * np.conj(y[:, 0] * v_from + y[:, 1] * v_to)
        power[1, index] = v_to * np.conj(y[:, 2] * v_from + y[:, 3] * v_to)
    return {
        f"{kind}_{end}_{unit}": part * grid.base_mva
        for end, at_end in zip(("from", "to"), power, strict=True)
        for kind, unit, part in (("p", "mw", at_end.real), ("q", "mvar", at_end.imag))
    }
