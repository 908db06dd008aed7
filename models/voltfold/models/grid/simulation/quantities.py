"""What engineers read off a rollout besides voltages, each (scenario, time, element)."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices.equations import (
    FIELD_VOLTAGE,
    POWER,
    REACTIVE_POWER,
    ROTOR_ANGLE,
    SPEED,
)
from voltfold.models.grid.simulation.rollouts import Rollouts


def polar_voltages(voltages: Complexes) -> dict[str, Reals]:
    return {"vm_pu": np.abs(voltages), "va_degree": np.angle(voltages, deg=True)}


def source_outputs(rollouts: Rollouts) -> dict[str, Reals]:
    """Power into the grid, and the frequency of the rotor or the inverter (NaN once tripped).

    Several units on a bus count by their ratings, while they are online. A grid-following
    inverter only measures a frequency, so it counts only where no other unit is.
    """
    grid, units, values = rollouts.grid, rollouts.units, rollouts.traces.units
    speed_rad_s = values[..., SPEED]
    if not units.is_alone.all():
        shares = units.rating_shares * ~np.isnan(speed_rad_s)
        formed = units.by_source(shares * ~units.follows_grid) > 0
        shares *= ~(units.follows_grid & formed[..., units.source])
        with np.errstate(invalid="ignore"):  # 0 / 0 once all have tripped
            speed_rad_s = units.by_source(np.nan_to_num(speed_rad_s) * shares) / units.by_source(
                shares
            )
    return {
        "frequency_hz": grid.frequency_hz + speed_rad_s / (2 * np.pi),
        "p_mw": units.by_source(values[..., POWER]) * grid.base_mva,
        "q_mvar": units.by_source(values[..., REACTIVE_POWER]) * grid.base_mva,
    }


def unit_outputs(rollouts: Rollouts) -> dict[str, Reals]:
    """NaN for what a unit lacks. A rotor's angle is not wrapped."""
    grid, values = rollouts.grid, rollouts.traces.units
    return {
        "rotor_angle_degree": np.degrees(values[..., ROTOR_ANGLE]),
        "speed_deviation_pu": values[..., SPEED] / (2 * np.pi * grid.frequency_hz),
        "field_voltage_pu": values[..., FIELD_VOLTAGE].copy(),
        "p_mw": values[..., POWER] * grid.base_mva,
        "q_mvar": values[..., REACTIVE_POWER] * grid.base_mva,
    }


def branch_flows(rollouts: Rollouts) -> dict[str, Reals]:
    """Power into each branch at both ends. Only for scenarios with no matrix of their own."""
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
