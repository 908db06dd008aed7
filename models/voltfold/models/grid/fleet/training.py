"""Trains a fleet model without labels, and augments its encoder."""

import time
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.grid_file import grid_digest
from voltfold.grid_cases.scenario import Scenario
from voltfold.grid_cases.stored import digest
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.descent import Schedule
from voltfold.models.grid.card import ModelCard, TrainingSettings
from voltfold.models.grid.fleet import model as stored
from voltfold.models.grid.fleet import population
from voltfold.models.grid.fleet.calculus import STEP_S
from voltfold.models.grid.fleet.decoder import UNITS, FleetDecoder
from voltfold.models.grid.fleet.first_fit import fit_decoder
from voltfold.models.grid.fleet.least_squares import as_windows, features
from voltfold.models.grid.fleet.ranges import check_ranges, widened
from voltfold.models.grid.fleet.settings import (
    NAMES,
    AugmentSettings,
    FleetCard,
    FleetSettings,
    Ranges,
    WiderRanges,
)
from voltfold.models.grid.fleet.signals import local_signals
from voltfold.models.grid.fleet.validation import Validated, held_out_count, validate_fleet
from voltfold.models.grid.local_weights import Weights
from voltfold.models.grid.rollouts import OwnDevices, roll_out
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.training.dataset import TRAINING
from voltfold.models.hybrid.aphynity import Aphynity
from voltfold.models.hybrid.augmentation import Synthetic, augment
from voltfold.models.hybrid.encoder import Prior
from voltfold.models.hybrid.hvae import Hvae, Regularisers
from voltfold.models.hybrid.learner import Learner
from voltfold.models.hybrid.system import Box, Windows, joined
from voltfold.models.hybrid.training import train_hybrid
from voltfold.models.progress import Progress
from voltfold.models.seeds import seeded_weights

MOST_ROWS = 80_000  # sources times runs; each takes 5 kB
BATCH_SIZE = 128
DECODER_SHARE = 0.002
# Observations are in units of the noise, so a weight of 0.01 on R_PPC would shrink the bends by 1%
# and put k_p off by more than the noise does.
REGULARISERS = Regularisers(ppc=1e-4)
MULTIPLIER = 1000.0  # APHYNITY's first, and its rise per epoch at a misfit of one noise


def check_trainable(grid: Grid, settings: FleetSettings) -> None:
    stored.check_fleet_grid(grid)
    _check_runs(grid, settings.runs)
    check_ranges(grid, settings.ranges)


def check_augmentable(model: Surrogate, card: ModelCard, settings: AugmentSettings) -> Ranges:
    """The ranges that it would be augmented to."""
    if card.fleet is None:
        raise InputError(
            "model",
            "has no encoder to augment. Use a fleet model, such as ieee14-fleet, or make one with"
            " `voltfold train-fleet`.",
        )
    _check_runs(model.grid, settings.runs)
    ranges = widened(card.fleet, settings.ranges)
    check_ranges(model.grid, ranges)
    return ranges


def train_fleet(
    grid: Grid,
    settings: FleetSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, ModelCard]:
    started = time.monotonic()
    check_trainable(grid, settings)
    voltages = _measured(grid, settings, settings.runs, progress.part(0, 0.1))
    windows = _as_windows(grid, voltages, settings.noise_pu)
    rough = features(windows)[:, :2]
    prior = Prior(rough.median(dim=0).values.exp(), rough.std(dim=0).clamp(min=0.05))
    learner = _new_learner(settings, prior, settings.seed)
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
        stored.CODE: codes.median(dim=0).values,
        stored.NOISE: torch.tensor(settings.noise_pu, dtype=torch.float64),
        stored.POSTERIOR: torch.tensor(float(settings.learner == "hvae")),
    }
    found = _validated(grid, weights, settings, settings.ranges, progress.part(0.9, 1))
    assert found.model.fleet is not None
    return found.model, ModelCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=grid.dynamics_assumed,
        settings=TrainingSettings(seed=settings.seed, events=False),
        data_digest=digest(voltages.data),
        hidden_states=1,
        hidden_units=2 * UNITS,
        source_parameters=stored.by_bus(grid, found.model.fleet.nominal),
        **_outcome(found, settings, (), time.monotonic() - started),
    )


def augment_fleet(
    model: Surrogate,
    card: ModelCard,
    settings: AugmentSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, ModelCard]:
    """A new model with the same decoder. The real windows are made again from the card's seed."""
    started, ranges = time.monotonic(), check_augmentable(model, card, settings)
    assert model.fleet is not None
    assert card.fleet is not None
    grid, before = model.grid, card.fleet.settings
    # Each round draws anew, or a scheduled one would only go over the same windows again.
    seed = TRAINING, settings.seed, 1 + len(card.fleet.augmentations)
    rng = np.random.default_rng(seed)
    voltages = _measured(grid, before, min(before.runs, settings.runs), progress.part(0, 0.15))
    real = _as_windows(grid, voltages, before.noise_pu)
    learner = _new_learner(before, Prior(torch.ones(2), torch.ones(2)), 0)
    learner.load_state_dict({name: model.weights[name] for name in learner.state_dict()})
    with torch.no_grad():
        codes = (
            learner.encode(real).z_a.double().numpy().reshape(len(voltages), len(grid.sources), -1)
        )
    progress.report(0.15, "simulating the decoder")
    synthetic = _synthetic(model, voltages[:, 0], codes, ranges, settings.runs, rng)
    if isinstance(learner, Hvae):
        learner.box = Box(*(ends.tolist() for ends in synthetic.z_e.aminmax(dim=0)))
    schedule = Schedule(settings.epochs, BATCH_SIZE, 2e-3, seed=int(rng.integers(2**32)))
    augment(learner, real, synthetic, schedule, progress.part(0.2, 0.9), checkpoints)

    weights = model.weights | learner.state_dict() | {stored.POSTERIOR: torch.tensor(1.0)}
    found = _validated(grid, weights, before, ranges, progress.part(0.9, 1))
    done = settings.model_copy(update={"ranges": WiderRanges(**dict(ranges))})
    spent_s = card.training_s + time.monotonic() - started
    outcome = _outcome(found, before, (*card.fleet.augmentations, done), spent_s)
    return found.model, card.model_copy(update=outcome | {"weights_digest": ""})


def _check_runs(grid: Grid, runs: int) -> None:
    if runs * len(grid.sources) > MOST_ROWS:
        most = MOST_ROWS // len(grid.sources)
        raise InputError("runs", f"can be at most {most} on a grid with this many sources.")


def _new_learner(settings: FleetSettings, prior: Prior, seed: int) -> Learner:
    with seeded_weights(seed):
        decoder, encoder = FleetDecoder(), stored.new_encoder(prior)
    if settings.learner == "aphynity":
        return Aphynity(decoder, encoder, MULTIPLIER, MULTIPLIER)
    box = Box(*(prior.to_physical(torch.tensor(end)).tolist() for end in (-3.0, 3.0)))
    return Hvae(decoder, encoder, box, torch.ones(1), REGULARISERS)


def _measured(grid: Grid, settings: FleetSettings, runs: int, progress: Progress) -> Complexes:
    """In lots with a seed each, so that fewer runs are the first of more."""
    parts = []
    for first in range(0, runs, population.RUNS_AT_ONCE):
        progress.report(first / runs, "simulating training runs")
        rng = np.random.default_rng((TRAINING, settings.seed, 0, first))
        count = min(population.RUNS_AT_ONCE, settings.runs - first)
        parts.append(
            population.measured_windows(grid, settings.ranges, settings.noise_pu, count, rng)
        )
    return np.concatenate(parts)[:runs]


def _as_windows(grid: Grid, voltages: Complexes, noise_pu: float) -> Windows:
    """In single precision, which is ample beside the noise."""
    lots = np.array_split(voltages, -(-len(voltages) // population.RUNS_AT_ONCE))
    parts = (as_windows(local_signals(grid, grid.admittance, v, STEP_S), noise_pu) for v in lots)
    return joined([{name: values.float() for name, values in part.items()} for part in parts])


def _synthetic(
    model: Surrogate,
    starts: Complexes,
    codes: Reals,
    ranges: Ranges,
    runs: int,
    rng: np.random.Generator,
) -> Synthetic:
    """The decoder in closed loop, from real windows' first voltages and with their z_a.

    Playback would not do: a source's power depends on its own parameters and on the others'.
    """
    fleet, grid, parts, labels = model.fleet, model.grid, [], []
    assert fleet is not None
    for first in range(0, runs, population.RUNS_AT_ONCE):
        members = np.arange(first, min(runs, first + population.RUNS_AT_ONCE)) % len(starts)
        # Uniform in the logarithm, or the fast end, where the encoder is weakest, would be rare.
        low, high = np.log(list(dict(ranges).values())).T
        values = np.exp(rng.uniform(low, high, (len(members), len(grid.sources), len(NAMES))))
        terms = fleet.weight_terms(codes[members].reshape(-1, codes.shape[-1]))
        numbers = stored.output_weights(values.reshape(-1, len(NAMES)), terms)
        voltages = roll_out(
            model.fine.engine(),
            [Scenario(start) for start in starts[members]],
            population.TRAINING_TIME_S,
            devices=OwnDevices(numbers.reshape(*values.shape[:2], -1)),
        ).voltages
        finished = np.isfinite(voltages[:, -1, 0])
        parts.append(population.cut_windows(voltages[finished], fleet.noise_pu, rng))
        labels.append(stored.rates_of(values[finished]).reshape(-1, len(NAMES)))
    windows = _as_windows(grid, np.concatenate(parts), fleet.noise_pu)
    return Synthetic(windows, torch.tensor(np.concatenate(labels), dtype=torch.float32))


def _validated(
    grid: Grid, weights: Weights, settings: FleetSettings, ranges: Ranges, progress: Progress
) -> Validated:
    model = Surrogate(grid, "bus-local", weights)
    found = validate_fleet(model, ranges, settings.noise_pu, progress, held_out_count(settings))
    progress.report(1, "done")
    return found


def _outcome(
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
