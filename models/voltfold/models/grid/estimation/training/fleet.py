"""Learns the law of droop inverters whose parameters vary from run to run, without labels."""

import time

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.learned.learned_droop import LearnedDroop
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.stored import digest
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.grid.estimation.estimator import Estimator, bounds_of
from voltfold.models.grid.estimation.first_fit import first_fit
from voltfold.models.grid.estimation.fit import SourceFit
from voltfold.models.grid.estimation.settings import (
    AugmentSettings,
    EncoderCard,
    FleetSettings,
    TrainedEncoder,
)
from voltfold.models.grid.estimation.terminals import terminals_of
from voltfold.models.grid.estimation.training.augmentation import with_encoder
from voltfold.models.grid.estimation.training.ranges import check_fleet_ranges, check_runs
from voltfold.models.grid.estimation.training.trials import (
    Plant,
    draw_trials,
    turned_starts,
    usual_mix,
)
from voltfold.models.grid.estimation.window import read_window
from voltfold.models.grid.surrogate.card import GridCard, TrainingSettings, Validation
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.weights import weights_of
from voltfold.models.grid.training.simulated import TRAINING
from voltfold.models.progress import Progress

# The networks' first layers are fixed, and span these bends: in pu of the rating, and in rad/s.
POWER_STEEPNESS, SPEED_STEEPNESS = 2.0 ** np.arange(-2, 0.6, 0.5), 2.0 ** np.arange(-1.5, 1.6, 0.5)
FIRST_VOLTAGE_SLOPES = 0.0, -0.05, -0.5
WEIGHT_SPREAD, STEPS, MOST_ROWS = 3.0, 5, 600


def check_trainable(grid: Grid, settings: FleetSettings) -> None:
    if not grid.sources:
        raise InputError("grid", "has no sources, so there is no fleet to learn.")
    for source in grid.sources:
        stated = source.device.model_dump()
        if stated.get("x_pu") or not (stated.get("k_p") and stated.get("tau_p_s")):
            raise InputError(
                "grid",
                f"the source at bus {source.bus} is not a droop inverter that holds its bus's"
                " voltage. A fleet needs droop or saturating_droop devices with x_pu 0 and a k_p"
                " above 0. Any other grid's model gets an encoder by `voltfold augment`.",
            )
    check_runs(grid, settings.runs)
    check_fleet_ranges(grid, settings.ranges)


def train_fleet(
    grid: Grid,
    settings: FleetSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, GridCard]:
    started, (fitting, encoding) = time.monotonic(), progress.shared(1, 1)
    check_trainable(grid, settings)
    planned = EncoderCard(learner=settings.learner, settings=settings, ranges=settings.ranges)
    model, data_digest = _learned_law(grid, planned, settings, fitting)
    card = GridCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=grid.dynamics_assumed,
        settings=TrainingSettings(seed=settings.seed),
        data_digest=data_digest,
        hidden_states=1,
        hidden_units=len(POWER_STEEPNESS) + len(SPEED_STEEPNESS),
        source_parameters=model.tuning.by_bus(model.tuning.values),
        validation=Validation(scores={}, typical_error=1, horizon_s=0),  # the encoder's sets it
        training_s=time.monotonic() - started,
    )
    budget = AugmentSettings(**settings.model_dump(include={"runs", "epochs", "seed"}))
    return with_encoder(model, card, planned, budget, encoding, checkpoints)


def _with_weights(grid: Grid, weights: Reals) -> Surrogate:
    """The bends' output weights, and then the changes of the voltage's slopes."""
    power, speed, slopes = np.split(
        weights, np.cumsum([len(POWER_STEEPNESS), len(SPEED_STEEPNESS)])
    )
    law = {
        "power_bend": np.c_[POWER_STEEPNESS, 0 * power, power].tolist(),
        "speed_bend": np.c_[SPEED_STEEPNESS, 0 * speed, speed].tolist(),
        "voltage_slopes": (slopes + FIRST_VOLTAGE_SLOPES).tolist(),
    }
    units = [
        Unit(
            s.bus,
            s.rating_pu,
            LearnedDroop(**s.device.model_dump(include={"k_p", "tau_p_s"}), **law),
        )
        for s in grid.sources
    ]
    return Surrogate(grid, "bus-local", weights_of(grid.assemble(units)))


def _also_far_out(sampler: Sampler, count: int) -> list[Scenario]:
    """With less inertia a source swings faster. Only a wider swing shows its law at such speeds."""
    return usual_mix(sampler, count - count // 2) + turned_starts(sampler, count // 2, 40.0)


def _learned_law(
    grid: Grid, planned: EncoderCard, settings: FleetSettings, progress: Progress
) -> tuple[Surrogate, str]:
    """A steeper bend and a larger k_p nearly cancel, so the error has a long, flat valley. Each
    window's own parameters are therefore eliminated at every step (variable projection)."""
    weights = np.zeros(len(POWER_STEEPNESS) + len(SPEED_STEEPNESS) + len(FIRST_VOLTAGE_SLOPES))
    model, own = _with_weights(grid, weights), slice(-len(weights), None)
    directions = (
        _with_weights(grid, WEIGHT_SPREAD * row).units.units[0].parameters
        for row in np.eye(len(weights))
    )
    shared = np.array(list(directions)) - model.units.units[0].parameters
    plant, bounds = Plant.behind(model, from_recordings=False), bounds_of(model.tuning, planned)
    count = min(settings.runs, max(MOST_ROWS // len(grid.sources), 20))
    seed, noise = (TRAINING, settings.seed), [settings.noise_pu]
    trials = draw_trials(plant, model.tuning, bounds, count, seed, noise, family=_also_far_out)
    windows = [each.window for each in trials]
    readings = (read_window(grid, window, checked=False) for window in windows)
    terminals = [
        each for reading in readings for each in terminals_of(reading) if not each.is_quiet
    ]
    vectors: dict[int, Reals] = {}  # where each terminal's own fit stands
    for step in range(STEPS):
        models = Estimator(model.tuning, TrainedEncoder(planned, {})).models
        precision, pull, errors = np.eye(len(weights)), -weights / WEIGHT_SPREAD, []
        for k, terminal in enumerate(terminals):
            alone, fit = (SourceFit(models[terminal.source], terminal, s) for s in (None, shared))
            at = alone.linearised(vectors[k]) if k in vectors else first_fit(alone).linear
            vector = np.r_[at.posterior.mean, np.zeros(len(weights))]
            mean, covariance, error_pu, *_ = fit.linearised(vector).posterior
            if np.isfinite(error_pu):
                known, vectors[k] = np.linalg.inv(covariance[own, own]), mean[: alone.size]
                precision, pull = precision + known - np.eye(len(weights)), pull + known @ mean[own]
                errors.append(error_pu / terminal.movement_pu)
        weights = weights + WEIGHT_SPREAD * np.linalg.solve(precision, pull)
        model = _with_weights(grid, weights)
        progress.report((step + 1) / STEPS, "fitting the decoder", float(np.median(errors)) ** 2)
    return model, digest(np.array([window.voltages for window in windows]).data)
