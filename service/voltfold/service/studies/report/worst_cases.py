"""A study keeps no curves, so its worst cases are rolled out again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import bus_name
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.batches import batches
from voltfold.models.grid.screening.criteria import POLE_SLIP_DEGREE
from voltfold.models.grid.screening.metrics.envelope import envelope_pu
from voltfold.models.grid.screening.metrics.figures import curves_of
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.screening.metrics.supplies import Supplies
from voltfold.models.grid.screening.solvers import Solver
from voltfold.models.grid.screening.verdicts import POLE_SLIP
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.errors import ConflictError
from voltfold.service.inference.array_forms import Matrices
from voltfold.service.inference.operating_points import Snapshots
from voltfold.service.stores import Stores
from voltfold.service.studies.report.charts import Chart, chart_of
from voltfold.service.studies.row_scenarios import row_scenario
from voltfold.service.studies.summary import Summary

MOST_CASES, SAMPLES, CLOSEST_S = 6, 400, 0.01
Row = dict[str, Any]


class Case(NamedTuple):
    row: Row
    charts: list[Chart]
    slips_at_s: float | None  # where its charts end


def worst_cases(
    request: dict[str, Any],
    summary: Summary,
    rows: Sequence[Row],
    subject: Surrogate | Grid,
    stores: Stores,
) -> tuple[list[Case], list[str]]:
    """In the order of `rows`. Also the snapshots that are gone, whose rows were passed over."""
    grid = subject if isinstance(subject, Grid) else subject.grid
    snapshots, scenarios, gone = (
        Snapshots(grid, stores.snapshots),
        dict[int, Scenario](),
        list[str](),
    )
    for k in _most_telling(rows):
        if len(scenarios) < MOST_CASES and rows[k]["snapshot"] not in gone:
            try:
                given = row_scenario(request, summary, rows[k]["scenario"], stores)
                scenarios[k] = given.on(snapshots, "keep_sources", Matrices())
            except ConflictError:
                gone.append(rows[k]["snapshot"])
    found, spacing_s = {}, max(summary.t_end_s / SAMPLES, CLOSEST_S)
    kinds = {k: (rows[k]["judged_by"], POLE_SLIP in rows[k]["broken"]) for k in scenarios}
    for judge, slips in set(kinds.values()):
        if isinstance(subject, Surrogate) and judge == "model":
            solver = Solver.of_model(subject.fine)
        else:
            solver = Solver.of_grid(grid, FINE_TOLERANCE)
        own = {k: each for k, each in scenarios.items() if kinds[k] == (judge, slips)}
        for numbers, some, samples, _ in batches(own, grid, summary.t_end_s, spacing_s, 0):
            rollouts = solver.roll_out(some, samples.time_s, stops_at_pole_slip=slips)
            for place, k in enumerate(numbers):
                plan = rollouts.plan and rollouts.plan.part(place, place + 1)
                one = replace(rollouts.part(place, place + 1), plan=plan)
                supplies = solver.supplies_at(one.timelines[0].grid)
                found[k] = _case(rows[k], summary, one, some[place], samples, supplies)
    return [found[k] for k in sorted(found) if found[k].charts], gone


def _most_telling(rows: Sequence[Row]) -> Iterator[int]:
    """The worst of each verdict and cause, then the others. A split grid has no curves."""
    drawable = [k for k, row in enumerate(rows) if row["status"] != "islanded"]
    firsts: dict[object, int] = {}
    for k in drawable:
        if rows[k]["verdict"] != "secure":
            firsts.setdefault((rows[k]["verdict"], *rows[k]["broken"][:1]), k)
    yield from dict.fromkeys([*firsts.values(), *drawable])


def _case(
    row: Row,
    summary: Summary,
    rollouts: Rollouts,
    scenario: Scenario,
    samples: Samples,
    supplies: Supplies,
) -> Case:
    grid, (curves, turned) = supplies.grid, curves_of(rollouts, scenario, samples, supplies)
    angles, judged_pu = (curves.turn_degree + supplies.equilibrium_degree).T, curves.vm_pu.T
    for members in supplies.islands:
        own = angles[members]
        running = np.isfinite(own).any(axis=0)
        own[:, running] -= np.nanmedian(own[:, running], axis=0)
        angles[members] = own
    slipped = np.flatnonzero(turned > POLE_SLIP_DEGREE)
    end = int(min([rollouts.traces.samples[0], *slipped[:1] + 1]))
    time_s = samples.time_s[:end]
    if end < 2 or not time_s[-1]:
        return Case(row, [], None)
    # A fault's own dip is drawn too, although no limit applies to it.
    is_judged = np.isfinite(judged_pu).any(axis=1, keepdims=True)
    vm_pu = np.where(is_judged, np.abs(rollouts.voltages[0].T), np.nan)
    vm_pu[(vm_pu == 0) & (vm_pu[:, -1:] == 0)] = np.nan  # it has lost its supply
    frequency_hz = grid.frequency_hz + curves.offset_hz.T

    def level(*limits: float | None) -> list[Reals]:
        return [np.full(end, each) for each in limits if each is not None]

    limits = summary.limits
    by_voltage = level(
        *(row[f"vm_{n}_limit_pu"] or limits.get(f"vm_{n}_pu") for n in ("min", "max"))
    )
    if summary.recovery_envelope:
        by_voltage.append(envelope_pu(scenario, summary.recovery_envelope, time_s))
    by_frequency = level(limits.get("frequency_min_hz"), limits.get("frequency_max_hz"))
    panels = (
        ("Voltage, pu", vm_pu, judged_pu, grid.bus_ids, by_voltage),
        ("Frequency, Hz", frequency_hz, frequency_hz, supplies.unit_buses, by_frequency),
        ("Angle from the median, degrees", angles, angles, supplies.buses, level()),
    )
    charts = [
        chart_of(title, time_s, drawn[:, :end], _extremes(grid, buses, judged[:, :end]), own)
        for title, drawn, judged, buses, own in panels
        if np.isfinite(drawn[:, :end]).any()
    ]
    return Case(row, charts, float(time_s[-1]) if len(slipped) else None)


def _extremes(grid: Grid, buses: Sequence[str], curves: Reals) -> dict[str, int]:
    """The lowest and the highest, by label."""
    found = (int(place_of_largest(largest(sign * curves, axis=1), axis=0)) for sign in (-1, 1))
    return {f"{buses[k]} {bus_name(grid, buses[k]) or ''}".strip(): k for k in found}
