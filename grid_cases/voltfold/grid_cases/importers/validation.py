"""The last steps of every import: add the sources, and prove the grid to be the one solved."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import about, refusal
from voltfold.grid_cases.importers.ratings import Unit, about_ratings, rating_mva
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.network.rounding import beyond_rounding
from voltfold.grid_cases.wording import some_of

TOLERANCE_PU = 1e-6
COLLAPSED_PU = 0.01
# Far beyond any real grid, and far enough from overflow for whatever is computed from it.
NEGLIGIBLE, ABSURD = 1e-15, 1e15
NO_DYNAMICS = "The file holds no dynamics. Buses with an assumed droop source, scaled to its rating"
NOT_REPRODUCED = (
    "The file holds an element or a setting that cannot be represented, or an extreme "
    "impedance; check what is connected there."
)


def finish(network: Grid, units: Sequence[Unit]) -> Grid:
    """`network` has solved voltages, loads with no break, and no sources yet."""
    check_solution(network)
    by_row: dict[int, list[Unit]] = defaultdict(list)
    for unit in sorted(units, key=lambda unit: unit.row):
        by_row[unit.row].append(unit)
    at_slacks = [row for row in network.slack_rows.tolist() if by_row.pop(row, None)]

    ids, sources = network.bus_ids, _sources(network, by_row)
    report = (
        *network.report,
        *about(
            "Buses whose generators were merged into one source",
            (ids[row] for row, group in by_row.items() if len(group) > 1),
        ),
        *about(
            "Buses whose generators were merged into the external grid there",
            (ids[row] for row in at_slacks),
        ),
        *about("Buses where an external grid is held as an infinite bus", network.slacks),
        *about_assumed(sources),
    )
    swings = (
        ids[row] for row, group in by_row.items() if np.isnan([u.dispatch_mw for u in group]).any()
    )
    grid = _polished(network.changed(sources=sources, report=report, swing_buses=tuple(swings)))
    _check_dispatch(grid, [sum(unit.dispatch_mw for unit in group) for group in by_row.values()])
    return grid


def check_solution(grid: Grid) -> None:
    _check_not_collapsed(grid)
    _check_scale(grid)


def about_assumed(sources: Sequence[Source]) -> list[str]:
    """For a file that states no devices."""
    return [*about(NO_DYNAMICS, (source.bus for source in sources)), *about_ratings(sources)]


def _check_not_collapsed(grid: Grid) -> None:
    """Zero voltage balances the power at any bus without load, whatever current flows into it."""
    rows = np.flatnonzero(~(np.abs(grid.operating_point) > COLLAPSED_PU))
    if len(rows):
        raise refusal(
            "the power flow does not converge to an operating point: the voltage collapses at bus "
            f"{some_of(grid.bus_ids[row] for row in rows)}. Check the shunts, impedances and "
            "phase shifts there."
        )


def _check_scale(grid: Grid) -> None:
    """A power flow takes any figure at a slack's bus or on an open branch, even an infinite one."""
    if not NEGLIGIBLE < grid.base_mva < ABSURD:
        raise refusal(f"the base of {grid.base_mva:g} MVA is out of range; use one such as 100.")
    loads = grid.loads
    branches = {each.id: (*each.admittance_pu, *each.open_shunts_pu) for each in grid.branches}
    for what, ids, values_pu in (
        ("voltage at bus", grid.bus_ids, np.c_[grid.operating_point]),
        ("shunt at bus", grid.bus_ids, np.c_[grid.shunts_pu]),
        ("load at bus", grid.bus_ids, np.c_[loads.power_pu, loads.current_pu, loads.impedance_pu]),
        ("admittance of branch", tuple(branches), np.reshape([*branches.values()], (-1, 6))),
    ):
        if len(beyond := np.flatnonzero(~(np.abs(values_pu) < ABSURD).all(axis=1))):
            raise refusal(
                f"the {what} {some_of(ids[index] for index in beyond)} is not below {ABSURD:g} pu."
                " Check its figures and their units."
            )


def _sources(grid: Grid, by_row: dict[int, list[Unit]]) -> tuple[Source, ...]:
    v = grid.operating_point
    solved_mva = np.abs(generation_pu(grid.admittance, grid.loads, v)) * grid.base_mva
    generating = [*by_row, *grid.slack_rows]
    load_mva = np.abs(grid.loads.consumption_pu(np.abs(v))).sum() * grid.base_mva
    # A grid with no load gives no scale of its own.
    loaded = load_mva > NEGLIGIBLE * grid.base_mva
    grid_mva = float(max(solved_mva[generating].sum(), load_mva) if loaded else grid.base_mva)
    mean_mva = grid_mva / len(generating)
    sources = []
    for row, group in by_row.items():
        mva, estimated = rating_mva(group, float(solved_mva[row]), grid_mva, mean_mva)
        bus, rating_pu = grid.bus_ids[row], mva / grid.base_mva
        source = Source(
            bus, rating_pu, Droop(), assumed=True, rating_assumed=estimated, merged=len(group)
        )
        nameplate_pu = sum(unit.nameplate_mva for unit in group) / grid.base_mva
        is_overruled = estimated and 0 < nameplate_pu < np.inf
        sources.append(replace(source, nameplate_pu=nameplate_pu) if is_overruled else source)
    return tuple(sources)


def _polished(grid: Grid) -> Grid:
    try:
        polished = solve_power_flow(grid)
    except InputError:
        mismatch = generation_pu(grid.admittance, grid.loads, grid.operating_point)
        excess = beyond_rounding(grid, mismatch)[grid.load_rows]
        if excess.max() <= 1:  # there was nothing left to polish
            return grid
        worst = grid.load_rows[np.argmax(excess)]
        raise refusal(
            f"the power flow does not converge to full precision near bus {grid.bus_ids[worst]}. "
            + NOT_REPRODUCED
        ) from None
    moved_pu = np.abs(polished.operating_point - grid.operating_point)
    if not moved_pu.max() <= TOLERANCE_PU:
        raise refusal(
            f"the imported grid differs from pandapower's solution by {moved_pu.max():.1e} pu at "
            f"bus {grid.bus_ids[np.argmax(moved_pu)]}. {NOT_REPRODUCED}"
        )
    return polished


def _check_dispatch(grid: Grid, dispatch_mw: list[float]) -> None:
    """Polishing holds the sources' voltages, so a fault at their own buses shows only here."""
    supplied_mw = grid.source_power_pu.real * grid.base_mva
    for source, supplied, dispatched in zip(grid.sources, supplied_mw, dispatch_mw, strict=True):
        # A reference unit's dispatch is NaN, which passes.
        if abs(supplied - dispatched) > 10 * TOLERANCE_PU * grid.base_mva * max(
            source.rating_pu, 1
        ):
            raise refusal(
                f"the source at bus {source.bus} supplies {supplied:.6g} MW in the imported grid, "
                f"but {dispatched:.6g} MW were dispatched. {NOT_REPRODUCED}"
            )
