"""A snapshot from the voltages and the admittance matrix of a solved power flow."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.network import Network, with_matrix
from voltfold.grid_cases.snapshots.operating_point import (
    NO_LOAD_PU,
    at_rest,
    with_demand,
    with_outputs,
)

LOWEST_VM_PU, HIGHEST_VM_PU = 0.3, 2.0
ROUNDING_PU = 1e-4  # of voltages that were printed
IDLE_SHARE = 2e-3  # of a rating


def steady_state(grid: Grid, voltages: Complexes | None, matrix: coo_array | None) -> Grid:
    """The sources supply, and the loads draw, what these voltages make flow.

    A load on a source's bus shows in no voltage, and stays the grid's. With no voltages, all loads
    do, and the sources keep their terminal voltages.
    """
    network = grid if matrix is None else _with_matrix(grid, matrix)
    dead = Network.base_case(network).state.resupplied().dead_rows
    v = (grid.operating_point if voltages is None else voltages).astype(complex)
    v[dead] = 0
    wrong = ~((np.abs(v) >= LOWEST_VM_PU) & (np.abs(v) <= HIGHEST_VM_PU))
    wrong[dead] = False
    if wrong.any():
        raise InputError(
            "voltages",
            f"bus {grid.bus_ids[wrong.argmax()]} is at {abs(v[wrong.argmax()]):.3g} pu, which is no"
            " operating point; give per-unit voltages of a solved power flow.",
        )
    snapshot = replace(network, operating_point=v, report=())
    if voltages is None:
        own = grid.loads
        power, current, impedance = (v != 0) * np.array(
            [own.power_pu, own.current_pu, own.impedance_pu]
        )
        loads = Loads(power, current, impedance, own.break_pu)
        return at_rest(replace(snapshot, loads=loads), "admittance")
    snapshot = _without_idle_sources(grid, snapshot)
    if matrix is None and grid.given_admittance is None:
        snapshot = _with_implied_shunts(snapshot)
    return at_rest(with_demand(grid, snapshot, _implied_demand_pu(grid, snapshot)), "voltages")


def _without_idle_sources(grid: Grid, snapshot: Grid) -> Grid:
    """One that gives neither active nor reactive power was out of service in that power flow.

    Counting its inertia would flatter the grid.
    """
    v, rows = snapshot.operating_point, grid.source_rows
    power_pu = (v * np.conj(snapshot.admittance @ v) + grid.demand_pu + grid.converters_pu)[rows]
    least_pu = IDLE_SHARE * grid.ratings_pu
    stopped = (np.abs(power_pu) < least_pu) & (np.abs(grid.source_power_pu) > 10 * least_pu)
    sources = (
        with_outputs(source, {}) if is_out else source
        for source, is_out in zip(grid.sources, stopped | (v[rows] == 0), strict=True)
    )
    return replace(snapshot, sources=tuple(sources))


def _with_implied_shunts(snapshot: Grid) -> Grid:
    """Some cases state their loads as shunts. Such a load may change by as much as it draws."""
    v, rows = snapshot.live_voltages, snapshot.load_rows
    more_pu = (-(snapshot.admittance @ v) / v)[rows]
    own_pu = snapshot.shunts_pu[rows].real
    is_load = (np.abs(snapshot.demand_pu[rows]) <= NO_LOAD_PU) & (np.abs(more_pu) < own_pu)
    shunts_pu = snapshot.shunts_pu.copy()
    shunts_pu[rows] += more_pu * (is_load & (snapshot.converters_pu[rows] == 0))
    return replace(snapshot, shunts_pu=shunts_pu) if is_load.any() else snapshot


def _with_matrix(grid: Grid, matrix: coo_array) -> Grid:
    base = Network.base_case(grid)
    if (given := with_matrix(base, matrix)) is base:
        return grid
    values = given.admittance
    linked = values[grid.branch_rows[:, 0], grid.branch_rows[:, 1]] != 0 if grid.branches else []
    branches = (
        branch if is_linked else replace(branch, in_service=False)
        for branch, is_linked in zip(grid.branches, linked, strict=True)
    )
    return replace(grid, branches=tuple(branches), given_admittance=values.tocoo())


def _implied_demand_pu(grid: Grid, snapshot: Grid) -> Complexes:
    v, matrix = snapshot.operating_point, snapshot.admittance
    implied_pu = -v * np.conj(matrix @ v) - grid.converters_pu
    supplied = np.zeros(grid.size, dtype=bool)
    supplied[np.r_[grid.slack_rows, grid.source_rows[Network.base_case(snapshot).online]]] = True
    # Had the wrong matrix been sent, its error would pass for loads, and nothing would look amiss.
    unloaded = ~supplied & (np.abs(grid.demand_pu) <= NO_LOAD_PU)
    beyond = np.abs(implied_pu) * unloaded > ROUNDING_PU * abs(matrix).sum(axis=1)
    if beyond.any():
        row = int((np.abs(implied_pu) * beyond).argmax())
        raise InputError(
            "voltages",
            f"are no steady state of this network: {abs(implied_pu[row]) * grid.base_mva:.4g} MVA"
            f" would flow into bus {grid.bus_ids[row]}, which has no load. Send the admittance"
            " matrix that they were solved with, or store the case file as a snapshot.",
        )
    return np.where(supplied, grid.demand_pu, np.where(unloaded | (v == 0), 0, implied_pu))
