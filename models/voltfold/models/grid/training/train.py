"""From a grid to a validated model and its card."""

import time
from dataclasses import replace
from datetime import UTC, datetime

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.recordings.runs import Dataset, runs_digest
from voltfold.grid_cases.scenarios.events import SetpointStep
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.grid.surrogate.card import GridCard, TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.fitting.selection import Halves
from voltfold.models.grid.training.learning import Learned, learn
from voltfold.models.grid.training.recorded import recorded_data, replay, validate_on_runs
from voltfold.models.grid.training.run_counts import (
    MOST_RECORDED_BUSES,
    MOST_SOURCE_RUNS,
    training_runs,
)
from voltfold.models.grid.training.simulated import simulated_data
from voltfold.models.grid.training.split import split_runs
from voltfold.models.grid.training.validation import validate
from voltfold.models.progress import NO_PROGRESS, OpenEnded, Progress

FITTING_SHARE = 0.9  # of the progress, at most


def check_trainable(grid: Grid, settings: TrainingSettings, dataset: Dataset | None = None) -> None:
    if dataset is not None:
        _check_recordings(grid, settings, dataset)
    elif (settings.runs or training_runs(grid)) * len(grid.sources) > MOST_SOURCE_RUNS:
        raise InputError(
            "runs",
            f"with {len(grid.sources)} sources, at most {MOST_SOURCE_RUNS // len(grid.sources)}"
            " fit in memory. Ask for fewer.",
        )
    elif instability := linearise_devices(grid).instability():
        raise InputError(
            "grid",
            f"is unstable at its operating point: {instability}. Change their dynamics first.",
        )
    elif settings.architecture == "dense":
        from voltfold.models.grid.simulation.reference.dense_system import MAX_BUSES

        if grid.size > MAX_BUSES or not grid.sources:
            raise InputError("architecture", f"dense needs a source and at most {MAX_BUSES} buses.")
    elif not settings.events and grid.units.impedance_pu.any():
        raise InputError("events", "are needed on this grid: they reveal the sources' impedances.")


def _check_recordings(grid: Grid, settings: TrainingSettings, dataset: Dataset) -> None:
    for name, value in settings:
        if name != "seed" and value != TrainingSettings.model_fields[name].default:
            raise InputError(name, "does not apply to training on a dataset; leave it out.")
    if not grid.sources:
        raise InputError("grid", "has no source, so there is nothing to learn from recordings.")
    if grid.size > MOST_RECORDED_BUSES:
        raise InputError(
            "dataset",
            f"training on recordings takes grids of up to {MOST_RECORDED_BUSES} buses, and this has"
            f" {grid.size}. Reduce the grid to the area of interest, or set its dynamics and train"
            " without a dataset.",
        )
    fitting = split_runs(dataset).fitting
    if all(isinstance(event, SetpointStep) for run in fitting for event in run.events):
        raise InputError(
            "dataset",
            "needs more runs with a trip, a load step or a fault: only the jump of the voltages at"
            " such an event reveals the sources' impedances.",
        )


def train(
    grid: Grid,
    settings: TrainingSettings,
    progress: Progress,
    *,
    dataset: Dataset | None = None,
    device: str = "cpu",
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    halves: Halves = "both",
    start: Surrogate | None = None,
) -> tuple[Surrogate, GridCard]:
    """From `dataset` or, without one, from runs of the grid's physical simulator.

    Each source begins with its kind and values in `start`, an earlier model of this grid.
    """
    started = time.monotonic()
    check_trainable(grid, settings, dataset)
    fitting = OpenEnded(progress, FITTING_SHARE)
    if settings.architecture == "dense":
        from voltfold.models.grid.training.dense import train_dense  # only this needs torch

        weights, data_digest = train_dense(grid, settings, fitting.progress, device, checkpoints)
        learned = Learned(weights, {}, {source.bus: {} for source in grid.sources}, {})
    else:
        learned, data_digest = train_local(
            grid, settings, fitting.progress, dataset, checkpoints, halves, start
        )
    unvalidated, validating = (
        Surrogate(grid, settings.architecture, learned.weights, fit_record=learned.fit_record),
        fitting.remainder(),
    )
    validating.report(0, "validating")
    if dataset is None:
        model, validation = validate(unvalidated, settings.horizon_s, validating)
    else:
        model, validation = validate_on_runs(
            unvalidated, dataset, validating, learned.stated_errors
        )
    progress.report(1, "done")
    unrecorded = [grid.sources[k] for k in learned.unrecorded]
    return model, GridCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=any(
            source.assumed for source in (unrecorded if dataset else grid.sources)
        ),
        settings=settings,
        dataset=dataset.name if dataset else None,
        data_digest=data_digest,
        hidden_states=max((len(each.states) - 2 for each in model.units.equations), default=0),
        hidden_units=settings.width
        if settings.architecture == "dense"
        else max(map(_neurons, model.units.units), default=0),
        unrecorded_sources=tuple(source.bus for source in unrecorded),
        source_kinds=learned.kinds,
        source_parameters=learned.parameters,
        validation=validation,
        created=datetime.now(UTC).replace(microsecond=0),
        training_s=round(time.monotonic() - started, 1),
    )


def train_local(
    grid: Grid,
    settings: TrainingSettings,
    progress: Progress,
    dataset: Dataset | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    halves: Halves = "both",
    start: Surrogate | None = None,
) -> tuple[Learned, str]:
    """Also a digest of the data."""
    if not grid.sources:  # only infinite buses: the network is all there is, and it is exact
        return Learned({}, {}, {}, {}), ""
    reading, learning = progress.shared(8, 92)
    if dataset is None:
        data, data_digest = simulated_data(grid, settings, reading)
    else:
        data, data_digest = recorded_data(grid, dataset, reading), runs_digest(dataset.runs)
    record = start.fit_record if start else b""
    return learn(grid, data, settings.seed, learning, checkpoints, halves, record), data_digest


def held_out_error(model: Surrogate, horizon_s: float, dataset: Dataset | None = None) -> float:
    """Any model's typical error on the set that `train` validates on, given the same arguments."""
    unjudged = replace(model, envelope=None)
    if dataset is None:
        return validate(unjudged, horizon_s, NO_PROGRESS)[1].typical_error
    return replay(unjudged, split_runs(dataset).held_out, dataset.noise_pu).typical_error


def _neurons(unit: Unit) -> int:
    return sum(len(getattr(model, "hidden_weights", ())) for model in unit.models.values())
