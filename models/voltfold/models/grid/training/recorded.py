"""Training on recordings: the runs that a model learns from, and how it is judged by the others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.checks.repeats import first_event_s
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import SetpointStep
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.surrogate.card import BAD_ERROR, OperatingRange, Score, Validation
from voltfold.models.grid.surrogate.dispatches import operating_ranges, output_ranges, signal_shifts
from voltfold.models.grid.surrogate.errors import Errors
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope, learned_inverters
from voltfold.models.grid.training.calibration import calibrated, within_the_others
from voltfold.models.grid.training.comparison import Comparison, compare_voltages
from voltfold.models.grid.training.envelope import MARGIN, envelope_limits
from voltfold.models.grid.training.learning import TrainingData
from voltfold.models.grid.training.playback.cleaning import clean_runs, starts_in_equilibrium
from voltfold.models.grid.training.playback.data import playback_data
from voltfold.models.grid.training.split import split_runs
from voltfold.models.grid.training.validation import score_of
from voltfold.models.progress import NO_PROGRESS, Progress

HELD_OUT, OUT_OF_FOLD = "held-out runs", "out-of-fold runs"
SPLINE_DEGREE = 3  # a higher one would magnify a recording's noise next to each event


def recorded_data(grid: Grid, dataset: Dataset, progress: Progress) -> TrainingData:
    split = split_runs(dataset)
    runs = clean_runs(grid, split.fitting, dataset.noise_pu, progress)
    return TrainingData(playback_data(grid, runs, SPLINE_DEGREE), split.folds, dataset.noise_pu)


def replay(
    model: Surrogate,
    runs: Sequence[Run],
    noise_pu: float,
    folds: Indices | None = None,
    progress: Progress = NO_PROGRESS,
) -> Comparison:
    """On the engine that serves it. With `folds`, a run's errors are those of the member of the
    ensemble that did not see it."""
    comparisons = []
    for index, run in enumerate(progress.through(runs, "validating")):
        scenario = scenario_of(model.grid, run, noise_pu)
        ours = model.fine.roll_out([scenario], run.time_s)
        result = against_run(model, ours, run, scenario, spreads=1)
        if folds is not None and ours.plan:
            member = ours.plan.with_parameters(
                [0], model.ensemble[folds[[index]]], run.time_s
            ).run()
            unseen = against_run(replace(model, envelope=None), member, run, scenario)
            result = result._replace(mse=unseen.mse, error_table=unseen.error_table)
        comparisons.append(result)
    return Comparison.joined(comparisons)


def scenario_of(grid: Grid, run: Run, noise_pu: float) -> Scenario:
    return Scenario(
        None if starts_in_equilibrium(grid, run, noise_pu) else run.voltages[0],
        events=tuple(event for event in run.events if event.at_s <= run.time_s[-1]),
        start="nearest",
        snapshot=run.snapshot,
    )


def against_run(
    model: Surrogate, ours: Rollouts, run: Run, scenario: Scenario, spreads: int = 0
) -> Comparison:
    """`ours` is the rollout of the run's `scenario`, at its frames."""
    at_rest = (run.snapshot or model.grid).operating_point
    start = at_rest if scenario.voltages is None else scenario.voltages
    finished, true = np.array([ours.outcomes[0].status != "islanded"]), run.voltages[None]
    return compare_voltages(model, ours, true, start[None], finished, spreads, compared_buses(run))


def compared_buses(run: Run) -> Flags:
    """Those that it has throughout, or else at its start: a recorder may stop with its unit."""
    return run.known_buses if run.known_buses.any() else np.isfinite(run.voltages[0])


def pooled(result: Comparison) -> Errors:
    """Of all runs together."""
    return Errors._make(result.error_table.sum(axis=0))


def validate_on_runs(
    model: Surrogate, dataset: Dataset, progress: Progress, stated_errors: Mapping[str, float]
) -> tuple[Surrogate, Validation]:
    """The held-out runs are too few to span an envelope or to calibrate on. If the model holds up
    on them, the other runs vouch for it too, each with its out-of-fold error.
    """
    split, noise_pu = split_runs(dataset), dataset.noise_pu
    results, runs = {HELD_OUT: replay(model, split.held_out, noise_pu)}, split.held_out
    if _without_noise(results[HELD_OUT], noise_pu).typical_error < BAD_ERROR:
        results[OUT_OF_FOLD] = replay(model, split.fitting, noise_pu, split.folds, progress)
        runs = runs + split.fitting
    seen = _without_noise(Comparison.joined(list(results.values())), noise_pu)
    # A wrong unit may matter far more in another scenario than it did in these runs.
    calibration = calibrated(seen, within_the_others(seen.ranges))
    validation = Validation(
        scores={name: _score(result) for name, result in results.items()},
        typical_error=results[HELD_OUT].typical_error,
        horizon_s=max(float(run.time_s[-1]) for run in runs),
        held_out_runs=tuple(run.name for run in split.held_out),
        disturbed_s=(1 + MARGIN) * max(run.time_s[-1] - first_event_s(run) for run in runs),
        setpoint_buses=_confirmed_setpoints(model.grid, runs, seen),
        calibration=calibration.at_least(max(stated_errors.values(), default=0.0)),
        stated_errors=stated_errors,
    )
    if any(run.snapshot for run in runs):
        update = {
            "operating_ranges": _start_ranges(model.grid, split.fitting),
            "output_ranges": _output_ranges(model, runs, seen),
        }
        validation = validation.model_copy(update=update)
    envelope = Envelope.of(envelope_limits(seen, BAD_ERROR), validation)
    return replace(model, envelope=envelope), validation


def _start_ranges(grid: Grid, runs: Sequence[Run]) -> dict[str, OperatingRange]:
    """Of each source, over the runs that show it."""
    shown: dict[Grid, Flags] = {}
    for run in runs:
        start = run.snapshot or grid
        network = Network.base_case(start)
        own = np.isfinite(run.source_powers_pu(grid, network, slice(1))[0]) & network.whole
        shown[start] = shown.get(start, own) | own
    return operating_ranges(list(shown), np.array(list(shown.values())))


def _output_ranges(
    model: Surrogate, runs: Sequence[Run], seen: Comparison
) -> dict[str, OperatingRange]:
    """A run's ranges are changes from its own start, but an inverter's limits are absolute."""
    shifts = np.array([signal_shifts(run.snapshot or model.grid, model.units) for run in runs])
    limits = envelope_limits(seen._replace(ranges=seen.ranges + shifts[..., None]), BAD_ERROR)
    inverters = learned_inverters(model.units, model.ensemble)
    return output_ranges(model.units, limits, inverters, model.grid.base_mva)


def _score(result: Comparison) -> Score:
    errors = pooled(result)
    shares = {"swing_error": float(errors.swing), "drift_error": float(errors.drift)}
    return score_of(result, None).model_copy(update=shares)


def _confirmed_setpoints(grid: Grid, runs: list[Run], result: Comparison) -> tuple[str, ...]:
    """The sources whose set points were stepped, in runs that the model all got right."""
    right: dict[str, bool] = {}
    for run, error in zip(runs, result.relative_error, strict=True):
        for event in run.events:
            if isinstance(event, SetpointStep):
                for source, _ in grid.units_at(event.bus, event.unit):
                    bus = grid.sources[source].bus
                    right[bus] = right.get(bus, True) and error < BAD_ERROR
    return tuple(bus for bus, confirmed in right.items() if confirmed)


def _without_noise(result: Comparison, noise_pu: float) -> Comparison:
    return result._replace(
        mse=(result.mse - noise_pu**2).clip(min=0),
        error_table=np.column_stack(result.errors.beyond(noise_pu)),
    )
