"""Flattens scenarios into the script that the kernels read."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.network import Network
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.records import Script
from voltfold.models.grid.engine import Batch


def pack_scenarios(layout: Layout, batch: Batch, members: Indices, tolerance: float) -> Script:
    """Networks become edits of one table, so a scenario takes memory only for what it changes."""
    base = _table(layout, batch.timelines[members[0]].networks[0])
    spans: dict[int, tuple[int, int]] = {}
    times: list[float] = []
    slots, values = [], []
    for timeline in (batch.timelines[member] for member in members):
        if id(timeline) in spans:
            continue
        spans[id(timeline)] = len(times), len(times) + len(timeline.networks)
        previous = base
        for network in timeline.networks:
            table = _table(layout, network)
            changed = np.flatnonzero(table != previous)
            times.append(network.start_s)
            slots.append(changed)
            values.append(table[changed])
            previous = table
    return Script(
        time_s=batch.time_s,
        tolerance=tolerance,
        max_steps=np.array([batch.max_steps(batch.timelines[m], tolerance) for m in members]),
        table=base,
        scenario=members,
        emf=np.ascontiguousarray(batch.emf[members]),
        hidden_states=_of_members(batch.hidden_states, members),
        own_numbers=_of_members(batch.own_numbers, members).reshape(len(members), -1),
        halt_s=batch.halt_s[members],
        acts=np.array([spans[id(batch.timelines[member])] for member in members]),
        act_time_s=np.array(times),
        act_edits=np.cumsum([0, *map(len, slots)]),
        edit_slot=np.concatenate(slots),
        edit_value=np.concatenate(values),
    )


def _of_members(values: Reals | None, members: Indices) -> Reals:
    if values is None:
        return np.zeros((len(members), 0, 0))
    return np.ascontiguousarray(values[members], dtype=float)


def _table(layout: Layout, network: Network) -> Complexes:
    """In the order of `Solver.table`. A bus at zero volts has no load."""
    off, loads = network.at_zero_volts, network.loads
    by_bus = np.array([loads.power_pu, loads.current_pu, loads.impedance_pu, off])
    by_bus[:3, off] = 0
    return np.concatenate(
        [
            network.admittance_values[layout.entry_order],
            by_bus[:, layout.row].ravel(),
            network.online + 1j * network.setpoint_shift_pu,
        ]
    )
