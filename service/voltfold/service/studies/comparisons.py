"""A model beside reference runs of the user's own simulator, in figures and curves."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import Limit
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.checking import CheckedRun
from voltfold.grid_cases.recordings.reading import Upload
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.criteria import KINDS, Limits, Measures
from voltfold.models.grid.screening.recorded import recorded_metrics
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.simulation.rollouts import Status
from voltfold.models.grid.surrogate.errors import common_turn
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.recorded import against_run, compared_buses, scenario_of
from voltfold.service.limits import limits

MOST_RUNS = Limit(500, "runs", "compare fewer at a time")
MOST_BUSES = Limit(16, "buses", "name fewer")
USUAL_BUSES, MOST_FRAMES = 4, 600
Series = list[float | None]


class Traces(Strict):
    """Each is by bus and then by time, and null where a run has stopped."""

    vm_pu: list[Series]
    va_degree: list[Series]
    """The change since the start, less `common_angle_degree`."""
    common_angle_degree: Series
    """By time: the turn that all buses share."""


class ComparedCurves(Strict):
    time_s: list[float]
    buses: list[str]
    model: Traces
    reference: Traces


class ComparedMetric(Strict):
    model: float | None
    low: float | None
    """With `high`, the range that a study would give. Null is an open end."""
    high: float | None
    reference: float | None
    """Null if the run's voltages do not give it."""


class ComparedRun(Strict):
    name: str
    snapshot: str | None
    events: tuple[Event, ...]
    t_end_s: float
    status: Status
    swing_error: float
    """As a share of the error of "nothing changes", like the next two. Noise is taken out."""
    drift_error: float
    error_estimate: float | None
    """The model's own bound on both."""
    trust: Literal["inside", "outside"]
    trust_reasons: list[str]
    within_estimate: bool | None
    metrics: dict[str, ComparedMetric]
    curves: ComparedCurves


class Compared(Strict):
    model: str
    grid: str
    dataset: str | None
    """The one that the model learned from."""
    median_swing_error: float
    median_drift_error: float
    inside: int
    inside_but_beyond_estimate: int
    """Runs that the model vouched for, and got more wrong than it said."""
    runs: list[ComparedRun]
    report: list[str]
    """What was dropped or assumed in reading them."""


def compared(
    version: str,
    model: Surrogate,
    dataset: str | None,
    upload: Upload,
    buses: Sequence[str] = (),
    measures: Measures | None = None,
) -> Compared:
    """By default, each run's curves are of the buses where it is lowest and the model furthest."""
    MOST_RUNS.check(len(upload.runs), "file")
    MOST_BUSES.check(len(buses), "buses")
    for bus in buses:
        if bus not in model.grid.bus_rows:
            raise InputError("buses", f"the grid {model.grid.name!r} has no bus {bus[:80]!r}.")
    runs, longest_s = [], limits().study_horizon_s.most
    for each in upload.runs:
        try:
            runs.append(_compared_run(model, each, longest_s, buses, measures or Measures()))
        except InputError as error:
            raise InputError(each.run.name, error.problem) from None
    inside = [run for run in runs if run.trust == "inside"]
    is_cut = any(each.run.time_s[-1] > longest_s for each in upload.runs)
    return Compared(
        model=version,
        grid=model.grid.name,
        dataset=dataset,
        median_swing_error=np.median([run.swing_error for run in runs]).item(),
        median_drift_error=np.median([run.drift_error for run in runs]).item(),
        inside=len(inside),
        inside_but_beyond_estimate=sum(not run.within_estimate for run in inside),
        runs=runs,
        report=[*upload.report, *[f"Only the first {longest_s} s are compared."] * is_cut],
    )


def _compared_run(
    model: Surrogate, given: CheckedRun, longest_s: float, buses: Sequence[str], measures: Measures
) -> ComparedRun:
    run = given.run.keeping(slice(max(given.run.time_s.searchsorted(longest_s, "right"), 2)))
    scenario, t_end_s = scenario_of(model.grid, run, given.noise_pu), float(run.time_s[-1])
    ours = model.fine.roll_out([scenario], run.time_s)
    errors = against_run(model, ours, run, scenario).errors.beyond(given.noise_pu)
    trust = model.fine.trust(ours)
    trust = trust.of_assumed_devices() if model.dynamics_assumed else trust
    estimate = _known(trust.error.item())
    screener = Screener(model, Limits(), measures, t_end_s, stops_at_pole_slip=False)
    [finding], true = screener.screen([scenario]), recorded_metrics(screener, scenario, run, ours)
    return ComparedRun(
        name=run.name,
        snapshot=given.snapshot,
        events=run.events,
        t_end_s=t_end_s,
        status=ours.outcomes[0].status,
        swing_error=errors.swing.item(),
        drift_error=errors.drift.item(),
        error_estimate=estimate,
        trust="inside" if trust.inside.item() else "outside",
        trust_reasons=trust.reasons.get(0, []),
        within_estimate=None if estimate is None else errors.worse.item() <= estimate,
        metrics={
            name: ComparedMetric(
                model=_known(reading.value),
                low=_known(reading.low),
                high=_known(reading.high),
                reference=_known(true.get(name, math.nan)),
            )
            for name, reading in finding.readings.items()
            if name in KINDS
        },
        curves=_curves(run.snapshot or model.grid, run, ours.voltages[0], buses),
    )


def _curves(grid: Grid, run: Run, ours: Complexes, buses: Sequence[str]) -> ComparedCurves:
    known = compared_buses(run)
    start = np.where(known, grid.operating_point, 0)
    turns = [common_turn(np.where(known, v, 0), start) for v in (ours, run.voltages)]
    swings = [v * np.exp(-1j * turn) for v, turn in zip((ours, run.voltages), turns, strict=True)]
    if not buses:
        apart = (np.abs(or_zero(swings[0] - swings[1])) ** 2).sum(axis=0)
        lowest = np.where(start != 0, or_zero(np.abs(run.voltages)).mean(axis=0), np.inf).argmin()
        ranked = [int(lowest), *(row for row in np.argsort(-apart).tolist() if start[row])]
        buses = [grid.bus_ids[row] for row in list(dict.fromkeys(ranked))[:USUAL_BUSES]]
    rows, frames = [grid.bus_rows[bus] for bus in buses], _frames_shown(run)

    def traces(swing: Complexes, turn: Reals) -> Traces:
        moved = swing[:, rows] * grid.operating_point[rows].conj()
        return Traces(
            vm_pu=[_series(each) for each in np.abs(swing[frames][:, rows]).T],
            va_degree=[_series(_unwrapped_degree(np.angle(each))[frames]) for each in moved.T],
            common_angle_degree=_series(_unwrapped_degree(turn[:, 0])[frames]),
        )

    model, reference = map(traces, swings, turns)
    return ComparedCurves(
        time_s=run.time_s[frames].tolist(), buses=list(buses), model=model, reference=reference
    )


def _frames_shown(run: Run) -> list[int]:
    """Of too many, an even sample, and those on both sides of each event."""
    count = len(run.time_s)
    changes_s = [getattr(e, key, 0) for e in run.events for key in ("at_s", "clear_s")]
    after = run.time_s.searchsorted(changes_s[:MOST_FRAMES])
    even = np.linspace(0, count - 1, min(count, MOST_FRAMES)).round().astype(int)
    return list(np.unique(np.r_[even, after - 1, after].clip(0, count - 1)).tolist())


def _unwrapped_degree(angle_rad: Reals) -> Reals:
    degree, known = np.full(len(angle_rad), np.nan), np.isfinite(angle_rad)
    degree[known] = np.degrees(np.unwrap(angle_rad[known]))
    return degree


def _series(values: Reals) -> Series:
    return list(map(_known, values.round(6).tolist()))


def _known(value: float) -> float | None:
    return value if math.isfinite(value) else None
