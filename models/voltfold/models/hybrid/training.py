"""Minimises a learner's loss by Adam, in epochs that a checkpoint can resume exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints, resume, snapshot
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import Windows, count_of, pick
from voltfold.models.progress import Progress

CHECKPOINTS_PER_RUN = 20
WARM_UP_SHARE = 0.03


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int = 100
    learning_rate: float = 3e-3  # at the start; it falls to zero along a cosine
    decoder_share: float = 1.0  # of that rate; less for a decoder that starts near its answer
    seed: int = 0

    def rate_at(self, share: float) -> float:
        return (
            self.learning_rate * min(1, share / WARM_UP_SHARE) * (1 + math.cos(math.pi * share)) / 2
        )

    def generator(self, stream: int) -> torch.Generator:
        (seed,) = np.random.SeedSequence([self.seed, stream]).generate_state(1)
        return torch.Generator().manual_seed(int(seed))


def train_hybrid(
    learner: Learner,
    windows: Windows,
    schedule: Schedule,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> None:
    """Trains encoder and decoder together, in place and without labels."""
    learner.encoder.standardise_on(learner.system.summary(windows))

    def loss_of(members: Tensor, rng: torch.Generator) -> Loss:
        return learner.loss(pick(windows, members), rng)

    descent = Descent(learner, schedule, "training", progress, checkpoints)
    descent.run(count_of(windows), loss_of, encoder_only=False)


@dataclass(frozen=True)
class Descent:
    learner: Learner
    schedule: Schedule
    stage: str  # also the checkpoint's key
    progress: Progress
    checkpoints: Checkpoints

    def run(
        self, count: int, loss_of: Callable[[Tensor, torch.Generator], Loss], *, encoder_only: bool
    ) -> None:
        """`loss_of` gets the indices of a batch, which are below `count`."""
        schedule, learner = self.schedule, self.learner
        groups = [(list(learner.encoder.parameters()), 1.0)]
        if not encoder_only:
            groups[0][0].extend(learner.parameters(recurse=False))
            groups.append((list(learner.system.parameters()), schedule.decoder_share))
        trained = [parameter for group, _ in groups for parameter in group]
        optimiser = torch.optim.Adam(
            [{"params": group, "share": share} for group, share in groups],
            betas=(0.9, 0.99),
            fused=True,
        )
        first = resume(self.checkpoints.load(self.stage), self.learner, optimiser)
        for epoch in range(first, schedule.epochs):
            rng, misfits = schedule.generator(epoch + 1), []
            batches = torch.randperm(count, generator=rng).split(schedule.batch_size)
            for k, members in enumerate(batches):
                share = (epoch + (k + 0.5) / len(batches)) / schedule.epochs
                for group in optimiser.param_groups:
                    group["lr"] = group["share"] * schedule.rate_at(share)
                optimiser.zero_grad()
                loss = loss_of(members, rng)
                loss.total.backward(inputs=trained)
                # One window that blows up must not take the weights with it.
                if nn.utils.clip_grad_norm_(trained, 1.0).isfinite():
                    optimiser.step()
                    misfits.append(loss.misfit.item())
            if not misfits:
                raise ArithmeticError(f"No batch of epoch {epoch + 1} had a finite gradient.")
            misfit, done = float(np.mean(misfits)), epoch + 1
            self.learner.after_epoch(misfit)
            if done % -(-schedule.epochs // CHECKPOINTS_PER_RUN) == 0 or done == schedule.epochs:
                self.checkpoints.save(self.stage, snapshot(done, self.learner, optimiser))
            self.progress.report(done / schedule.epochs, self.stage, misfit)
