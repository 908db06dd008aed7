"""Trains a learner on a plugin's runs without labels, and augments its encoder."""

import math

import torch
from torch import Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.models.descent import Schedule
from voltfold.models.hybrid.augmentation import Synthetic, augment
from voltfold.models.hybrid.hvae import Hvae
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import Box, Windows, count_of, joined, pick
from voltfold.models.hybrid.training import minimise, train_hybrid
from voltfold.models.progress import Progress
from voltfold.models.seeds import generator
from voltfold.models.systems.hybrid.decoder import STARTS, SUMMARY, Decoder, cut_windows
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.training.learners import HybridSettings, new_learner
from voltfold.models.systems.hybrid.training.runs import with_noise
from voltfold.models.systems.plugin import Work

CUTTING, RESIMULATING = 3, 4  # streams of random numbers, after those of the splits
LABELS_BATCH_SIZE = 256
LABELS_RATE, JOINT_RATE = 5e-3, 3e-4
JOINT_SHARE = 0.04  # of the augmentation's epochs; they run the decoder, and cost the most
LEAST_FINITE_SHARE = 0.9


def fit(
    system: HybridDefinition, settings: HybridSettings, observed: Tensor, work: Work
) -> Learner:
    learner, budget = new_learner(system, settings).to(work.device), system.budget
    windows = _real_windows(system, observed, settings.seed, work.device)
    schedule = Schedule(settings.epochs, budget.batch_size, budget.learning_rate, settings.seed)
    train_hybrid(learner, windows, schedule, work.progress, work.checkpoints)
    return learner.cpu()


def widen(
    system: HybridDefinition,
    learner: Learner,
    observed: Tensor,
    box: Box,
    work: Work,
    *,
    seed: int,
    epochs: int,
) -> None:
    """Expert augmentation, in place: first on the synthetic runs' labels alone, which needs no
    decoder and so is cheap, then with the real runs and the learner's own loss as well.
    """
    learner.to(work.device)
    real = _real_windows(system, observed, seed, work.device)
    count = len(observed) * system.budget.copies
    synthetic, z_a = _synthetic(learner, real, count, box, seed, work.progress.part(0, 0.2))

    batch_size = min(LABELS_BATCH_SIZE, math.ceil(len(z_a) / 16))
    schedule = Schedule(epochs, batch_size, LABELS_RATE, seed)
    codes = z_a if system.correction.codes else None
    _fit_labels(learner, synthetic, codes, schedule, work.part(0.2, 0.7))

    if isinstance(learner, Hvae):
        learner.box = box
    some = slice(len(observed))
    few = Synthetic(pick(synthetic.windows, some), synthetic.z_e[some])
    schedule = Schedule(math.ceil(epochs * JOINT_SHARE), system.budget.batch_size, JOINT_RATE, seed)
    augment(learner, real, few, schedule, work.progress.part(0.7, 1), work.checkpoints)
    learner.cpu()


def _fit_labels(
    learner: Learner, synthetic: Synthetic, z_a: Tensor | None, schedule: Schedule, work: Work
) -> None:
    summaries, labels = synthetic.windows[SUMMARY], learner.encoder.prior.to_latent(synthetic.z_e)

    def loss_of(members: Tensor, rng: torch.Generator) -> Loss:
        encoding = learner.encoder.encode(summaries[members])
        nll = encoding.latent.negative_log_likelihood(labels[members])
        if z_a is not None:
            nll = nll + encoding.code.negative_log_likelihood(z_a[members])
        misfit = (encoding.latent.mean - labels[members]).abs().mean()
        return Loss(nll.mean(), misfit, encoding)

    minimise(learner, len(labels), loss_of, schedule, "labels", work.progress, work.checkpoints)


def _real_windows(system: HybridDefinition, observed: Tensor, seed: int, device: str) -> Windows:
    rng, fitted = generator(CUTTING, seed), observed[:, : system.fitted_samples].to(device)
    return joined([cut_windows(system, fitted, rng) for _ in range(system.segments.windows)])


@torch.no_grad()
def _synthetic(
    learner: Learner, real: Windows, count: int, box: Box, seed: int, progress: Progress
) -> tuple[Synthetic, Tensor]:
    """Histories by the decoder, with real runs' starts and z_a, and z_e from the box; and z_a."""
    decoder, rng = learner.system, generator(RESIMULATING, seed)
    assert isinstance(decoder, Decoder)
    system, codes = decoder.definition, learner.encode(real).z_a
    parts, labels, used = [], [], []
    for done in range(0, count, count_of(real)):
        progress.report(done / count, "simulating the decoder")
        first = real[STARTS][: count - done, 0]
        if system.other_starts is not None:
            first = system.other_starts(len(first), rng).to(first)
        # Shuffled, or the encoder could tell z_a by the start.
        z_a = codes[torch.randperm(len(codes), generator=rng)[: len(first)]]
        z_e = box.draw(len(first), rng).to(first)
        histories = decoder.replay(first, system.history_samples, z_e, z_a)
        finite = histories.flatten(1).isfinite().all(dim=1)
        if finite.float().mean() < LEAST_FINITE_SHARE:
            raise InputError("ranges", "make the model's own runs blow up. Narrow them.")
        parts.append(cut_windows(system, with_noise(system, histories[finite], rng), rng))
        labels.append(z_e[finite])
        used.append(z_a[finite])
    return Synthetic(joined(parts), torch.cat(labels)), torch.cat(used)
