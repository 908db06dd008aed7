"""Plants that a branch's trip leaves by themselves, and their auxiliary loads."""

from collections import defaultdict
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.switching_state import SwitchingState

AUXILIARY_SHARE, NO_LOAD_SHARE = 0.1, 1e-3  # of a rating
AUXILIARY_OUTPUT_SHARE = 0.5  # a load beside a condenser, or an idle unit, is a customer's


class _Sites(NamedTuple):
    neighbours: dict[int, set[int]]  # by row
    served_by: Indices  # (bus,) the row of the source whose auxiliaries it has, or else -1
    other_load_pu: Reals  # (bus,)


_SITES: "WeakKeyDictionary[Grid, _Sites]" = WeakKeyDictionary()


def _sites(grid: Grid) -> _Sites:
    """Auxiliaries are a small load at a source's terminal, or on a bus that hangs on that alone."""
    if grid not in _SITES:
        neighbours = defaultdict(set)
        for start, end in grid.branch_rows[grid.in_service].tolist():
            neighbours[start].add(end)
            neighbours[end].add(start)
        load_pu = np.abs(grid.demand_pu.real) + np.abs(grid.shunts_pu.real)
        served_by, kinds = np.full(grid.size, -1), grid.bus_kinds
        most_pu = np.minimum(
            AUXILIARY_SHARE * grid.ratings_pu, AUXILIARY_OUTPUT_SHARE * grid.source_power_pu.real
        )
        for row, own_most_pu in zip(grid.source_rows.tolist(), most_pu, strict=True):
            own = [
                row,
                *(k for k in neighbours[row] if len(neighbours[k]) == 1 and kinds[k] == "load"),
            ]
            if load_pu[own].sum() <= own_most_pu:
                served_by[own] = row
        other_pu = load_pu * (served_by < 0) + np.abs(grid.converters_pu)
        _SITES[grid] = _Sites(dict(neighbours), served_by, other_pu)
    return _SITES[grid]


def idle_auxiliaries(grid: Grid, dead: Flags) -> Flags:
    """(bus,) those whose source's bus is dead. Nobody is left without supply by that."""
    served_by = _sites(grid).served_by
    return np.asarray((served_by >= 0) & dead[served_by])


def plants_cut_off(grid: Grid, before: SwitchingState, after: SwitchingState) -> list[int]:
    """The sources of each new island that is one plant with at most its auxiliaries.

    With nothing to supply, such a plant is shut down by its protection.
    """
    was, network = Network(0.0, before).islands, Network(0.0, after)
    now, online = network.islands, network.online
    forming = np.setdiff1d(grid.source_rows[~grid.follows_grid], after.tripped_rows)
    supplies, found = np.r_[grid.slack_rows, forming], list[int]()
    for island in np.unique(was[supplies]):
        parts = np.unique(now[supplies[was[supplies] == island]])
        plants = [part for part in parts if _is_plant(grid, after, now == part, online)]
        if len(plants) < len(parts):  # else no grid would remain
            found += np.flatnonzero(online & np.isin(now[grid.source_rows], plants)).tolist()
    return found


def _is_plant(grid: Grid, state: SwitchingState, island: Flags, online: Flags) -> bool:
    sites, sources = _sites(grid), np.flatnonzero(online & island[grid.source_rows])
    if island[[*grid.slack_rows, *state.load_power_pu]].any():
        return False
    if sites.other_load_pu[island].sum() > NO_LOAD_SHARE * grid.ratings_pu[sources].sum():
        return False
    # Its units stand on one bus, or each behind one transformer from it.
    near = ({row, *sites.neighbours.get(row, ())} for row in grid.source_rows[sources].tolist())
    return any(island[row] for row in set.intersection(*near))
