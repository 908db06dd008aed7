"""Minimises a learner's loss by Adam."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints, resume, snapshot
from voltfold.models.descent import ADAM_BETAS, Schedule, run_epoch
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import Windows, count_of, pick
from voltfold.models.progress import Progress
from voltfold.models.seeds import generator

CHECKPOINTS_PER_RUN = 20


def train_hybrid(
    learner: Learner,
    windows: Windows,
    schedule: Schedule,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    *,
    decoder_share: float | None = 1.0,
) -> None:
    """Trains encoder and decoder together, in place and without labels.

    A decoder that starts near its answer wants a small `decoder_share` of the learning rate; one
    with nothing to learn has None.
    """
    learner.encoder.standardise_on(learner.system.summary(windows))

    def loss_of(members: Tensor, rng: torch.Generator) -> Loss:
        return learner.loss(pick(windows, members), rng)

    count = count_of(windows)
    minimise(learner, count, loss_of, schedule, "training", progress, checkpoints, decoder_share)


def minimise(
    learner: Learner,
    count: int,
    loss_of: Callable[[Tensor, torch.Generator], Loss],
    schedule: Schedule,
    stage: str,
    progress: Progress,
    checkpoints: Checkpoints,
    decoder_share: float | None = None,
) -> None:
    """Trains the encoder alone, unless there is a `decoder_share`.

    `loss_of` gets the indices of a batch, which are below `count`. `stage` also keys the
    checkpoint.
    """

    def total_and_misfit(rng: torch.Generator, members: Tensor) -> tuple[Tensor, Tensor]:
        loss = loss_of(members, rng)
        return loss.total, loss.misfit

    optimiser = _optimiser(learner, decoder_share)
    saves_every = math.ceil(schedule.epochs / CHECKPOINTS_PER_RUN)
    for epoch in range(resume(checkpoints.load(stage), learner, optimiser), schedule.epochs):
        done = epoch + 1
        rng = generator(schedule.seed, done)
        order = torch.randperm(count, generator=rng)
        misfit = run_epoch(optimiser, schedule, epoch, order, partial(total_and_misfit, rng))
        learner.after_epoch(misfit)
        if done % saves_every == 0 or done == schedule.epochs:
            checkpoints.save(stage, snapshot(done, learner, optimiser))
        progress.report(done / schedule.epochs, stage, misfit)


def _optimiser(learner: Learner, decoder_share: float | None) -> torch.optim.Adam:
    groups: list[dict[str, Any]] = [{"params": list(learner.encoder.parameters())}]
    if decoder_share is not None:
        groups[0]["params"] += learner.parameters(recurse=False)  # such as the HVAE's noise
        groups.append({"params": list(learner.system.parameters()), "share": decoder_share})
    return torch.optim.Adam(groups, betas=ADAM_BETAS, fused=True)
