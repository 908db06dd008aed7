"""Teaches a fleet model's encoder wider ranges, on runs that its own decoder makes."""

import time

import numpy as np
import torch

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.descent import Schedule
from voltfold.models.grid.estimation.model import output_weights, rates_of
from voltfold.models.grid.estimation.settings import NAMES, AugmentSettings, Ranges, WiderRanges
from voltfold.models.grid.estimation.training.data import (
    check_runs,
    measured_runs,
    training_windows,
)
from voltfold.models.grid.estimation.training.population import (
    RUNS_AT_ONCE,
    TRAINING_TIME_S,
    cut_windows,
)
from voltfold.models.grid.estimation.training.ranges import check_ranges, widened
from voltfold.models.grid.estimation.training.train import (
    BATCH_SIZE,
    card_fields,
    new_learner,
    validated,
)
from voltfold.models.grid.simulation.rollouts import ScenarioUnits, roll_out
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.simulated import TRAINING
from voltfold.models.hybrid.augmentation import Synthetic, augment
from voltfold.models.hybrid.encoder import Prior
from voltfold.models.hybrid.hvae import Hvae
from voltfold.models.hybrid.system import Box
from voltfold.models.progress import Progress


def check_augmentable(model: Surrogate, card: GridCard, settings: AugmentSettings) -> Ranges:
    """The ranges that it would be augmented to."""
    if card.fleet is None:
        raise InputError(
            "model",
            "has no encoder to augment. Use a fleet model, such as ieee14-fleet, or make one with"
            " `voltfold train-fleet`.",
        )
    check_runs(model.grid, settings.runs)
    ranges = widened(card.fleet, settings.ranges)
    check_ranges(model.grid, ranges)
    return ranges


def augment_fleet(
    model: Surrogate,
    card: GridCard,
    settings: AugmentSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, GridCard]:
    """A new model with the same decoder. The real windows are made again from the card's seed."""
    started, ranges = time.monotonic(), check_augmentable(model, card, settings)
    assert model.fleet is not None
    assert card.fleet is not None
    grid, before = model.grid, card.fleet.settings
    # Each round draws anew, or a scheduled one would only go over the same windows again.
    seed = TRAINING, settings.seed, 1 + len(card.fleet.augmentations)
    rng = np.random.default_rng(seed)
    voltages = measured_runs(grid, before, min(before.runs, settings.runs), progress.part(0, 0.15))
    real = training_windows(grid, voltages, before.noise_pu)
    learner = new_learner(before, Prior(torch.ones(2), torch.ones(2)), 0)
    learner.load_state_dict({name: model.weights[name] for name in learner.state_dict()})
    with torch.no_grad():
        z_a = learner.encode(real).z_a
    codes = z_a.double().numpy().reshape(len(voltages), len(grid.sources), -1)
    progress.report(0.15, "simulating the decoder")
    synthetic = _synthetic(model, voltages[:, 0], codes, ranges, settings.runs, rng)
    if isinstance(learner, Hvae):
        learner.box = Box(*(ends.tolist() for ends in synthetic.z_e.aminmax(dim=0)))
    schedule = Schedule(settings.epochs, BATCH_SIZE, 2e-3, seed=int(rng.integers(2**32)))
    augment(learner, real, synthetic, schedule, progress.part(0.2, 0.9), checkpoints)

    weights = model.weights | learner.state_dict()
    found = validated(grid, weights, before, ranges, progress.part(0.9, 1))
    done = settings.model_copy(update={"ranges": WiderRanges(**dict(ranges))})
    spent_s = card.training_s + time.monotonic() - started
    outcome = card_fields(found, before, (*card.fleet.augmentations, done), spent_s)
    return found.model, card.model_copy(update=outcome | {"weights_digest": ""})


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
    for first in range(0, runs, RUNS_AT_ONCE):
        members = np.arange(first, min(runs, first + RUNS_AT_ONCE)) % len(starts)
        # Uniform in the logarithm, or the fast end, where the encoder is weakest, would be rare.
        low, high = np.log(list(dict(ranges).values())).T
        values = np.exp(rng.uniform(low, high, (len(members), len(grid.sources), len(NAMES))))
        terms = fleet.weight_terms(codes[members].reshape(-1, codes.shape[-1]))
        numbers = output_weights(values.reshape(-1, len(NAMES)), terms)
        voltages = roll_out(
            model.fine.engine(),
            [Scenario(start) for start in starts[members]],
            TRAINING_TIME_S,
            devices=ScenarioUnits(fleet.unit_parameters(numbers.reshape(*values.shape[:2], -1))),
        ).voltages
        finished = np.isfinite(voltages[:, -1, 0])
        parts.append(cut_windows(voltages[finished], fleet.noise_pu, rng))
        labels.append(rates_of(values[finished]).reshape(-1, len(NAMES)))
    windows = training_windows(grid, np.concatenate(parts), fleet.noise_pu)
    return Synthetic(windows, torch.tensor(np.concatenate(labels), dtype=torch.float32))
