"""From a grid to a validated model and its card."""

import time
from datetime import UTC, datetime

import numpy as np
from threadpoolctl import threadpool_limits

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.devices.learned.neural_droop import VOLTAGE_RATES
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.recordings.runs import Dataset, runs_digest
from voltfold.grid_cases.scenarios.events import SetpointStep
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.grid.simulation.reference.dense_system import MAX_BUSES
from voltfold.models.grid.surrogate.card import ModelCard, TrainingSettings, Validation
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.weights import Weights
from voltfold.models.grid.training.budget import (
    MOST_RECORDED_BUSES,
    MOST_SOURCE_RUNS,
    training_runs,
)
from voltfold.models.grid.training.dense import train_dense
from voltfold.models.grid.training.split import split_runs
from voltfold.models.grid.training.validation import validate
from voltfold.models.progress import UNWATCHED, OpenEnded, Progress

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
) -> tuple[Surrogate, ModelCard]:
    """From `dataset` or, without one, from runs of the grid's physical simulator."""
    started = time.monotonic()
    check_trainable(grid, settings, dataset)
    fitting = OpenEnded(progress, FITTING_SHARE)
    weights, data_digest = _fitted(grid, settings, fitting.progress, dataset, device, checkpoints)
    unvalidated = Surrogate(grid, settings.architecture, weights)
    model, validation = _validated(unvalidated, settings.horizon_s, dataset, fitting.rest())
    if settings.architecture == "dense":
        states, units, parameters = 0, settings.width, {}
    else:
        states, units = weights["linear"].shape[1] - VOLTAGE_RATES, weights["bias"].shape[-1]
        parameters = expert_parameters(weights)
    progress.report(1, "done")
    return model, ModelCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=grid.dynamics_assumed and dataset is None,
        settings=settings,
        dataset=dataset.name if dataset else None,
        data_digest=data_digest,
        hidden_states=states,
        hidden_units=units,
        source_parameters={
            source.bus: {name: _rounded(values[index]) for name, values in parameters.items()}
            for index, source in enumerate(grid.sources)
        },
        validation=validation,
        created=datetime.now(UTC).replace(microsecond=0),
        training_s=round(time.monotonic() - started, 1),
    )


def _fitted(
    grid: Grid,
    settings: TrainingSettings,
    progress: Progress,
    dataset: Dataset | None,
    device: str,
    checkpoints: Checkpoints,
) -> tuple[Weights, str]:
    """The weights, and a digest of the data."""
    if settings.architecture == "dense":
        return train_dense(grid, settings, progress, device, checkpoints)
    with threadpool_limits(1):  # sources or runs are already spread over the cores
        if dataset is None:
            return train_local(grid, settings, progress, checkpoints)
        ladder = Ladder(grid, split_runs(dataset), dataset.noise_pu, checkpoints)
        weights = ladder.climb(np.random.default_rng(settings.seed), progress)
        return weights, runs_digest(dataset.runs)


def held_out_error(model: Surrogate, horizon_s: float, dataset: Dataset | None = None) -> float:
    """Any model's typical error on the set that `train` validates on, given the same arguments."""
    return _validated(model, horizon_s, dataset, UNWATCHED)[1].typical_error


def _validated(
    model: Surrogate, horizon_s: float, dataset: Dataset | None, progress: Progress
) -> tuple[Surrogate, Validation]:
    progress.report(0, "validating")
    if dataset is None:
        return validate(model, horizon_s, progress)
    return validate_on_runs(model, split_runs(dataset), dataset.noise_pu)


def _rounded(value: float) -> float | None:
    return float(f"{value:.5g}") if np.isfinite(value) else None
