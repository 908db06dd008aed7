"""The voltages that a run did not record, from those at the sources' buses."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import diags_array

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import SMALLEST_VM_PU, Loads
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.grid_cases.sparse_lu import lu_factors

LEAK_PU = 1e-12  # to ground, or a lossless network in resonance would have no inverse
MOST_SWEEPS, SETTLED_PU, UNSETTLED_PU = 500, 1e-11, 1e-6


def with_all_buses(
    grid: Grid, time_s: Reals, voltages: Complexes, events: Sequence[Event] = ()
) -> Complexes:
    """One run's (frame, bus) voltages, with the columns that are NaN filled in as by `completed`.

    `grid` may be a snapshot, and `time_s` rises on the clock of the events.
    """
    networks = build_timelines(grid, [Scenario(events=tuple(events))], np.inf)[0].networks
    parts = np.split(voltages, np.searchsorted(time_s, [n.start_s for n in networks[1:]]))
    return np.concatenate([completed(grid, n, v) for n, v in zip(networks, parts, strict=True)])


def completed(grid: Grid, network: Network, voltages: Complexes) -> Complexes:
    """(frame, bus) under one network. Where a column is all NaN, it meets the load equations.

    Columns stay NaN if a running source is among them, and so do frames that have no solution. An
    infinite bus is put at its operating point, so the angles must be in the grid's frame.
    """
    unknown = np.isnan(voltages).all(axis=0)
    if not len(voltages) or not unknown.any() or not can_complete(grid, network, voltages):
        return voltages
    v = np.where(unknown, 0, voltages)
    unknown &= ~network.at_zero_volts
    slacks = grid.slack_rows[unknown[grid.slack_rows]]
    v[:, slacks], unknown[slacks] = grid.operating_point[slacks], False
    if not len(rows := np.flatnonzero(unknown)):
        return v
    whole, matrix = network.loads, network.admittance[rows]
    parts = whole.power_pu[rows], whole.current_pu[rows], whole.impedance_pu[rows]
    loads = Loads(*parts, whole.break_pu)
    # With the loads' usual admittances in the matrix, one sweep is exact for impedance loads.
    usual_pu = load_admittance_pu(loads, grid.live_voltages[rows])
    factors = lu_factors((matrix[:, rows] + diags_array(usual_pu + LEAK_PU)).tocsc())
    fed = -(matrix @ v.T).T
    found, step_pu = factors.solve(fed.T).T, np.full(len(v), np.inf)
    with np.errstate(all="ignore"):  # constant power has no solution near a short circuit
        for _ in range(MOST_SWEEPS):
            if not len(frames := np.flatnonzero(step_pu > SETTLED_PU)):
                break
            last = found[frames]
            drawn = (load_admittance_pu(loads, last) - usual_pu) * last
            found[frames] = factors.solve((fed[frames] - drawn).T).T
            step_pu[frames] = np.abs(found[frames] - last).max(axis=1)
    v[:, rows] = np.where(step_pu[:, None] < UNSETTLED_PU, found, np.nan)
    return v


def can_complete(grid: Grid, network: Network, voltages: Complexes) -> bool:
    """Whether these frames have the voltage of every running source."""
    unknown = np.isnan(voltages).all(axis=0) & ~network.at_zero_volts
    return not unknown[grid.source_rows[network.online]].any()


def are_impedances(loads: Loads) -> bool:
    return not (loads.power_pu.any() or loads.current_pu.any())


def load_admittance_pu(loads: Loads, v: Complexes) -> Complexes:
    """What draws as much as the loads do at these voltages."""
    if are_impedances(loads):
        return np.broadcast_to(loads.impedance_pu.conj(), v.shape)
    vm = np.maximum(np.abs(v), SMALLEST_VM_PU)
    return np.asarray(np.conj(loads.consumption_pu(vm)) / vm**2)
