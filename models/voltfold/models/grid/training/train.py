"""From a grid to a validated model and its card."""

import time
from datetime import UTC, datetime

import numpy as np
from threadpoolctl import threadpool_limits

from voltfold.grid_cases.devices import VOLTAGE_RATES
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.grid_file import grid_digest
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.small_signal import linearise_devices
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.grid.card import ModelCard, TrainingSettings
from voltfold.models.grid.local_weights import expert_parameters
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.torch_engine.engine import MAX_BUSES
from voltfold.models.grid.training.dense import train_dense
from voltfold.models.grid.training.local import train_local
from voltfold.models.grid.training.validation import validate
from voltfold.models.progress import Progress


def check_trainable(grid: Grid, settings: TrainingSettings, dataset: Dataset | None = None) -> None:
    if instability := linearise_devices(grid).instability():
        raise InputError(
            "grid",
            f"is unstable at its operating point: {instability}. Change their dynamics first.",
        )
    if settings.architecture == "dense":
        if grid.size > MAX_BUSES or not grid.sources:
            raise InputError("architecture", f"dense needs a source and at most {MAX_BUSES} buses.")
    elif not settings.events and grid.device_impedance_pu.any():
        raise InputError("events", "are needed on this grid: they reveal the sources' impedances.")


def train(
    grid: Grid,
    settings: TrainingSettings,
    progress: Progress,
    *,
    dataset: Dataset | None = None,
    device: str = "cpu",
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, ModelCard]:
    started = time.monotonic()
    check_trainable(grid, settings)
    if settings.architecture == "dense":
        weights, data_digest = train_dense(
            grid, settings, progress.part(0, 0.95), device, checkpoints
        )
        states, units, parameters = 0, settings.width, {}
    else:
        with threadpool_limits(1):  # the sources are already spread over the cores
            weights, data_digest = train_local(grid, settings, progress.part(0, 0.7), checkpoints)
        states, units = weights["linear"].shape[1] - VOLTAGE_RATES, weights["bias"].shape[-1]
        parameters = expert_parameters(weights)
    validating = progress.part(0.95 if settings.architecture == "dense" else 0.7, 1)
    unvalidated = Surrogate(grid, settings.architecture, weights)
    model, validation = validate(unvalidated, settings.horizon_s, validating)
    progress.report(1, "done")
    return model, ModelCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=grid.dynamics_assumed,
        settings=settings,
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


def held_out_error(model: Surrogate, horizon_s: float, dataset: Dataset | None = None) -> float:
    """Any model's typical error on the set that `train` validates on, given the same arguments."""
    return validate(model, horizon_s, Progress())[1].typical_error


def _rounded(value: float) -> float | None:
    return float(f"{value:.5g}") if np.isfinite(value) else None
