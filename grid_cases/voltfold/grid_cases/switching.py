"""Applies events to a network, one at a time, and refuses those that make no sense."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.events import (
    CloseBranch,
    Event,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.network import NEGLIGIBLE_SHARE, Network

BOLTED_BELOW_PU = 1e-9


def apply_event(grid: Grid, network: Network, event: Event) -> Network:
    """Faults are only checked here. They come and go, so `with_faults` lays them on last."""
    match event:
        case TripBranch() | CloseBranch():
            return _switch(grid, network, event.branch, close=isinstance(event, CloseBranch))
        case LoadStep():
            power = network.loads.power_pu.copy()
            power[grid.row_of(event.bus, "bus")] += (
                complex(event.dp_mw, event.dq_mvar) / grid.base_mva
            )
            return replace(network, loads=replace(network.loads, power_pu=power))
        case Fault():
            grid.row_of(event.bus, "bus")
            return network
        case TripSource():
            online = network.online.copy()
            online[_running_source(grid, network, event.bus)] = False
            return replace(network, online=online)
        case SetpointStep():
            shift = network.setpoint_shift_pu.copy()
            shift[_running_source(grid, network, event.bus)] += event.dp_mw / grid.base_mva
            return replace(network, setpoint_shift_pu=shift)


def with_faults(grid: Grid, network: Network, faults: list[Fault]) -> Network:
    if not faults:
        return network
    values, shorted = network.admittance_values.copy(), network.shorted.copy()
    for fault in faults:
        row, impedance = np.array([grid.bus_rows[fault.bus]]), complex(fault.r_pu, fault.x_pu)
        if abs(impedance) < BOLTED_BELOW_PU:
            shorted[row] = True
        else:
            values[network.pattern.slots(row, row)] += 1 / impedance
    return replace(network, admittance_values=values, shorted=shorted)


def _running_source(grid: Grid, network: Network, bus: str) -> int:
    source = grid.source_at(bus, "bus")
    if not network.online[source]:
        raise InputError("bus", f"the source at bus {bus!r} has already tripped by then.")
    return source


def _switch(grid: Grid, network: Network, name: str, *, close: bool) -> Network:
    values, branch_pu = network.admittance_values.copy(), network.branch_pu.copy()
    rows, cols = grid.branch_entries
    switched = False
    for index in grid.branches_named(name, "branch"):
        slots = network.pattern.slots(rows[index], cols[index])
        _reconcile(grid, index, values[slots[1]], branch_pu)
        if (branch_pu[index, 1] != 0) == close:
            continue
        wanted = np.array(grid.branches[index].admittance_pu) * close
        before = np.abs(values[slots])
        np.add.at(values, slots, wanted - branch_pu[index])
        values[slots[np.abs(values[slots]) < NEGLIGIBLE_SHARE * before]] = 0
        branch_pu[index], switched = wanted, True
    if not switched:
        state = "closed" if close else "open"
        raise InputError("branch", f"branch {name!r} is already {state} by then.")
    return replace(network, admittance_values=values, branch_pu=branch_pu)


def _reconcile(grid: Grid, index: int, entry_pu: complex, branch_pu: Complexes) -> None:
    """A user's matrix may have changed the link under branch `index`; update `branch_pu` to it."""
    start, end = grid.branch_rows[index]
    if start == end:  # bridged by closed switches: no link to read
        return
    forward = (grid.branch_rows == (start, end)).all(axis=1)
    backward = (grid.branch_rows == (end, start)).all(axis=1)
    expected = branch_pu[forward, 1].sum() + branch_pu[backward, 2].sum()
    if entry_pu == 0 and expected != 0:
        branch_pu[forward | backward] = 0
    elif abs(entry_pu - expected) > 1e-3 * abs(grid.branches[index].admittance_pu[1]):
        raise InputError(
            "branch",
            f"the admittance matrix has changed the link under branch {grid.branches[index].id!r},"
            " so what to switch is unclear; make that change by events instead.",
        )
