"""Gives a model an encoder, and teaches it wider ranges on runs that the frozen model makes."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.descent import Schedule
from voltfold.models.grid.estimation.encoder import (
    LinearisedPlayback,
    as_windows,
    new_encoder,
    with_weights,
)
from voltfold.models.grid.estimation.estimator import Estimator, bounds_of
from voltfold.models.grid.estimation.first_fit import first_fit
from voltfold.models.grid.estimation.settings import AugmentSettings, EncoderCard, TrainedEncoder
from voltfold.models.grid.estimation.training.ranges import check_augmentable
from voltfold.models.grid.estimation.training.trials import Plant, Trial, default_runs, draw_trials
from voltfold.models.grid.estimation.training.validation import noises_pu, validated
from voltfold.models.grid.estimation.window import read_window
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.simulated import TRAINING
from voltfold.models.hybrid.aphynity import Aphynity
from voltfold.models.hybrid.augmentation import Synthetic, augment
from voltfold.models.hybrid.hvae import Hvae
from voltfold.models.hybrid.learner import Learner
from voltfold.models.hybrid.system import Box, joined
from voltfold.models.hybrid.training import train_hybrid
from voltfold.models.progress import Progress
from voltfold.models.seeds import seeded_weights

BATCH_SIZE, LEARNING_RATE = 128, 2e-3
NEAR_OWN = 0.9, 1.1  # the multiples in unlabelled windows, unless the model is a fleet's
UNLABELLED_SHARE = 0.25  # of the runs


def augment_model(
    model: Surrogate,
    card: GridCard,
    settings: AugmentSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, GridCard]:
    """A new model with the same units."""
    wider = check_augmentable(model, card.encoder, settings)
    asked = {
        name: getattr(wider, name) if getattr(wider, name).given else None
        for name in ("ranges", "scale")
    }
    done = settings.model_copy(update=asked | {"runs": settings.runs or default_runs(model.grid)})
    wider = wider.model_copy(update={"augmentations": (*wider.augmentations, done)})
    return with_encoder(model, card, wider, done, progress, checkpoints)


def with_encoder(
    model: Surrogate,
    card: GridCard,
    planned: EncoderCard,
    settings: AugmentSettings,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Surrogate, GridCard]:
    """An encoder first learns without labels, unless the model has one. It is then augmented, if
    the `planned` card lists an augmentation."""
    started, tuning, runs = (
        time.monotonic(),
        model.tuning,
        settings.runs or default_runs(model.grid),
    )
    reader = Estimator(tuning, TrainedEncoder(planned, {}))
    reading, training, simulating, augmenting, validating = progress.shared(12, 5, 40, 18, 25)
    # Each round draws anew, or a scheduled one would only go over the same windows again.
    seed = TRAINING, settings.seed, len(planned.augmentations)
    schedule = Schedule(settings.epochs, BATCH_SIZE, LEARNING_RATE, settings.seed + seed[2])

    def windows_of(
        plant: Plant, bounds: Reals, count: int, part: int, steps: Progress
    ) -> Synthetic:
        noises = noises_pu(planned)
        trials = draw_trials(plant, tuning, bounds, count, (*seed, part), noises, progress=steps)
        return _read(reader, trials)

    near = np.broadcast_to(NEAR_OWN, reader.bounds.shape)
    if planned.settings:
        near = bounds_of(tuning, EncoderCard(ranges=planned.settings.ranges))
    plant = Plant.behind(model, from_recordings=card.dataset is not None)
    real = windows_of(plant, near, max(round(UNLABELLED_SHARE * runs), 10), 0, reading).windows
    learner = _new_learner(planned, reader.bounds, settings.seed)
    if model.encoder and model.estimator.network is not None:
        with_weights(learner.encoder, model.encoder.weights)
    else:
        train_hybrid(learner, real, schedule, training, checkpoints, decoder_share=None)
    if planned.augmentations:
        synthetic = windows_of(Plant.frozen(model), reader.bounds, runs, 1, simulating)
        augment(learner, real, synthetic, schedule, augmenting, checkpoints)
    weights = {name: tensor.numpy() for name, tensor in learner.encoder.state_dict().items()}
    model = replace(model, encoder=TrainedEncoder(planned, weights))
    model, card = validated(model, card, validating)
    progress.report(1, "done")
    spent = {"training_s": round(card.training_s + time.monotonic() - started, 1)}
    made = {"created": datetime.now(UTC).replace(microsecond=0), "weights_digest": ""}
    return model, card.model_copy(update=spent | made)


def _new_learner(card: EncoderCard, bounds: Reals, seed: int) -> Learner:
    with seeded_weights(seed):
        encoder = new_encoder(np.abs(np.log(bounds)).max(axis=(0, 2)).clip(min=0.5))
    if card.learner == "aphynity":
        return Aphynity(LinearisedPlayback(), encoder)
    box = Box(bounds[..., 0].min(axis=0).tolist(), bounds[..., 1].max(axis=0).tolist())
    return Hvae(LinearisedPlayback(), encoder, box, torch.ones(1))


def _read(reader: Estimator, trials: Iterable[Trial]) -> Synthetic:
    """A row for each source that moves in each window, in single precision."""
    parts, labels = [], []
    for trial in trials:
        fits = reader.fits(read_window(reader.tuning.grid, trial.window, checked=False))
        firsts = [first_fit(fit) for fit in fits if fit.model.names and not fit.terminal.is_quiet]
        if firsts := [each for each in firsts if np.isfinite(each.linear.posterior.left_pu)]:
            parts.append({name: t.float() for name, t in as_windows(firsts).items()})
            sources = [each.fit.terminal.source for each in firsts]
            labels.append(np.where(reader.tuning.has, trial.multiples, 1)[sources])
    if not parts:
        raise InputError(
            "model", "no run of it stays in synchronism and moves a unit; narrow the ranges."
        )
    return Synthetic(joined(parts), torch.tensor(np.concatenate(labels), dtype=torch.float32))
