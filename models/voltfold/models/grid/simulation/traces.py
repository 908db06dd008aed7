"""What an engine writes. All engines fill the same arrays, one row per scenario."""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.equations import OUTPUTS
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.rounding import residual_floors_pu
from voltfold.models.grid.simulation.recycling import recycled_empty

# How a scenario ended. HALTED: it reached a stop that was known beforehand, such as an islanding.
# SLIPPED: it was to stop at a pole slip, and two units' emfs have turned `SLIPPED_RAD` apart.
FINISHED, HALTED, NO_SOLUTION, UNBOUNDED, TOO_STIFF, SLIPPED = range(6)
SLIPPED_RAD = 2.75 * np.pi  # a full turn, and what an emf may turn against its rotor
LOWEST, HIGHEST, LEFT_RANGE_S = range(3)
# The length of the units' mean turn, as a share, once two like halves are 145 degrees apart.
LEAST_COHERENCE = 0.3


class Traces(NamedTuple):
    voltages: Complexes  # (scenario, time, bus)
    units: Reals  # (scenario, time, unit, output) as in `Equations`; no times unless asked for
    ending: Indices  # (scenario,)
    stopped_at_s: Reals  # (scenario,)
    samples: Indices  # (scenario,) how many were written
    max_residual_pu: Reals  # (scenario,)
    load_break_at_s: Reals  # (scenario,) when a load first acted as an impedance; else infinite
    ranges: Reals  # (scenario, signal, 3): lowest, highest, first time outside the limits
    swing_cosine: Reals  # (scenario,) of a unit's furthest turn from the others, if monitored
    steps: Indices  # (scenario,) tried, accepted or not
    evaluations: Indices  # (scenario,) of the rates; like the next, 0 if the engine does not count
    sweeps: Indices  # (scenario,) forward and back through the network's factors


def new_traces(
    scenarios: int, times: int, buses: int, units: UnitSet, *, unit_outputs: bool
) -> Traces:
    ranges = np.zeros((scenarios, units.signal_count, 3))
    ranges[..., LEFT_RANGE_S] = np.inf
    return Traces(
        voltages=recycled_empty((scenarios, times, buses), complex),
        units=recycled_empty((scenarios, times * unit_outputs, len(units.units), OUTPUTS), float),
        ending=np.full(scenarios, FINISHED),
        stopped_at_s=np.full(scenarios, np.nan),
        samples=np.zeros(scenarios, dtype=np.int64),
        max_residual_pu=np.zeros(scenarios),
        load_break_at_s=np.full(scenarios, np.inf),
        ranges=ranges,
        swing_cosine=np.ones(scenarios),
        steps=np.zeros(scenarios, dtype=np.int64),
        evaluations=np.zeros(scenarios, dtype=np.int64),
        sweeps=np.zeros(scenarios, dtype=np.int64),
    )


def is_one_island(grid: Grid) -> bool:
    """As far as it is supplied. Several turn apart in any case, which is no pole slip."""
    running = grid.source_rows[Network.base_case(grid).online]
    return len(set(Network.base_case(grid).islands[np.r_[running, grid.slack_rows]].tolist())) < 2


def residual_floor_pu(grid: Grid) -> float:
    """The residual that engines work down to. Only very short branches raise it, by rounding."""
    return float(residual_floors_pu(grid).max())
