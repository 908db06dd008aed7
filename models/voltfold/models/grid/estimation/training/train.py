"""Trains a fleet model without labels."""

import time
from datetime import UTC, datetime
from typing import Any

import torch

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.stored import digest
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.descent import Schedule
from voltfold.models.grid.estimation.decoder import UNITS, FleetDecoder
from voltfold.models.grid.estimation.least_squares import features
from voltfold.models.grid.estimation.model import (
    CODE,
    NOISE,
    by_bus,
    check_fleet_grid,
    new_encoder,
)
from voltfold.models.grid.estimation.settings import (
    AugmentSettings,
    FleetCard,
    FleetSettings,
    Ranges,
)
from voltfold.models.grid.estimation.training.data import (
    check_runs,
    measured_runs,
    training_windows,
)
from voltfold.models.grid.estimation.training.first_fit import fit_decoder
from voltfold.models.grid.estimation.training.ranges import check_ranges
from voltfold.models.grid.estimation.training.validation import (
    Validated,
    held_out_count,
    validate_fleet,
)
from voltfold.models.grid.surrogate.card import GridCard, TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.weights import Weights
from voltfold.models.hybrid.aphynity import Aphynity
from voltfold.models.hybrid.encoder import Prior
from voltfold.models.hybrid.hvae import Hvae, Regularisers
from voltfold.models.hybrid.learner import Learner
from voltfold.models.hybrid.system import Box
from voltfold.models.hybrid.training import train_hybrid
from voltfold.models.progress import Progress
from voltfold.models.seeds import seeded_weights

BATCH_SIZE = 128
DECODER_SHARE = 0.002
# Observations are in units of the noise, so a weight of 0.01 on R_PPC would shrink the bends by 1%
# and put k_p off by more than the noise does.
REGULARISERS = Regularisers(ppc=1e-4)
MULTIPLIER = 1000.0  # APHYNITY's first, and its rise per epoch at a misfit of one noise


def check_trainable(grid: Grid, settings: FleetSettings) -> None:
    check_fleet_grid(grid)
    check_runs(grid, settings.runs)
    check_ranges(grid, settings.ranges)


def train_fleet(
    grid: Grid,
    settings: FleetSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, GridCard]:
    started = time.monotonic()
    check_trainable(grid, settings)
    voltages = measured_runs(grid, settings, settings.runs, progress.part(0, 0.1))
    windows = training_windows(grid, voltages, settings.noise_pu)
    rough = features(windows)[:, :2]
    prior = Prior(rough.median(dim=0).values.exp(), rough.std(dim=0).clamp(min=0.05))
    learner = new_learner(settings, prior, settings.seed)
    assert isinstance(learner.system, FleetDecoder)
    if saved := checkpoints.load("decoder"):
        learner.system.load_state_dict(saved)
    else:
        fit_decoder(learner.system, windows, progress.part(0.1, 0.4))
        checkpoints.save("decoder", learner.system.state_dict())
    schedule = Schedule(settings.epochs, BATCH_SIZE, 3e-3, settings.seed)
    train_hybrid(
        learner,
        windows,
        schedule,
        progress.part(0.4, 0.9),
        checkpoints,
        decoder_share=DECODER_SHARE,
    )

    with torch.no_grad():
        codes = learner.encode(windows).z_a.view(len(voltages), len(grid.sources), -1)
    weights = learner.state_dict() | {
        CODE: codes.median(dim=0).values,
        NOISE: torch.tensor(settings.noise_pu, dtype=torch.float64),
    }
    found = validated(grid, weights, settings, settings.ranges, progress.part(0.9, 1))
    assert found.model.fleet is not None
    return found.model, GridCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=grid.dynamics_assumed,
        settings=TrainingSettings(seed=settings.seed, events=False),
        data_digest=digest(voltages.data),
        hidden_states=1,
        hidden_units=2 * UNITS,
        source_parameters=by_bus(grid, found.model.fleet.nominal),
        **card_fields(found, settings, (), time.monotonic() - started),
    )


def new_learner(settings: FleetSettings, prior: Prior, seed: int) -> Learner:
    with seeded_weights(seed):
        decoder, encoder = FleetDecoder(), new_encoder(prior)
    if settings.learner == "aphynity":
        return Aphynity(decoder, encoder, MULTIPLIER, MULTIPLIER)
    box = Box(*(prior.to_physical(torch.tensor(end)).tolist() for end in (-3.0, 3.0)))
    return Hvae(decoder, encoder, box, torch.ones(1), REGULARISERS)


def validated(
    grid: Grid, weights: Weights, settings: FleetSettings, ranges: Ranges, progress: Progress
) -> Validated:
    model = Surrogate(grid, "bus-local", weights)
    found = validate_fleet(model, ranges, settings.noise_pu, progress, held_out_count(settings))
    progress.report(1, "done")
    return found


def card_fields(
    found: Validated,
    settings: FleetSettings,
    augmentations: tuple[AugmentSettings, ...],
    spent_s: float,
) -> dict[str, Any]:
    """The card's fields that each training and each augmentation sets."""
    assert found.model.fleet is not None
    return {
        "validation": found.validation,
        "fleet": FleetCard(
            settings=settings,
            augmentations=augmentations,
            ranges=found.model.fleet.ranges,
            parameter_error=found.parameter_error,
            refined_parameter_error=found.refined_parameter_error,
        ),
        "created": datetime.now(UTC).replace(microsecond=0),
        "training_s": round(spent_s, 1),
    }
