"""Gradient descent in epochs that a checkpoint can resume exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from voltfold.models.checkpoints import Checkpoints, resume, snapshot
from voltfold.models.progress import Progress
from voltfold.models.seeds import generator

ADAM_BETAS = 0.9, 0.99
WEIGHT_DECAY = 1e-4
WARM_UP_SHARE = 0.03


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int = 100
    learning_rate: float = 3e-3  # at the start; it falls to zero along a cosine
    seed: int = 0

    def rate_at(self, share: float) -> float:
        warmed_up = self.learning_rate * min(1, share / WARM_UP_SHARE)
        return warmed_up * (1 + math.cos(math.pi * share)) / 2


def learning_rate(width: int) -> float:
    """A step of Adam changes a wider layer's output more."""
    return min(0.5 / width, 1e-2)


def root_mean_square(values: Tensor) -> Tensor:
    """(example, ...) to (example,), with a finite slope at zero."""
    return (values.flatten(1).square().mean(dim=1) + 1e-12).sqrt()


def run_epoch(
    optimiser: Optimizer,
    schedule: Schedule,
    epoch: int,
    order: Tensor,
    loss_of: Callable[[Tensor], tuple[Tensor, Tensor]],
) -> float:
    """One step for each batch of the indices in `order`. Returns the batches' mean error.

    `loss_of` gives what to minimise, and the error to report. A parameter group that has a `share`
    learns at that share of the schedule's rate.
    """
    trained = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    batches, errors = order.split(schedule.batch_size), []
    for k, members in enumerate(batches):
        rate = schedule.rate_at((epoch + (k + 0.5) / len(batches)) / schedule.epochs)
        for group in optimiser.param_groups:
            group["lr"] = group.get("share", 1) * rate
        optimiser.zero_grad()
        objective, error = loss_of(members)
        objective.backward(inputs=trained)
        # One example that blows up must not take the weights with it.
        if nn.utils.clip_grad_norm_(trained, 1.0).isfinite():
            optimiser.step()
            errors.append(error.item())
    if not errors:
        raise ArithmeticError(f"No batch of epoch {epoch + 1} had a finite gradient.")
    return float(np.mean(errors))


def descend(
    network: nn.Module,
    examples: Tensor,
    loss_of: Callable[[Tensor], Tensor],
    schedule: Schedule,
    stage: str,
    progress: Progress,
    checkpoints: Checkpoints,
    *,
    per_epoch: int | None = None,
) -> None:
    """Fits one network by AdamW. `loss_of` gets a batch of `examples`, and is positive.

    An epoch takes all the examples, or a fresh draw of `per_epoch` of them. `stage` also keys the
    checkpoint.
    """

    def in_logarithm(members: Tensor) -> tuple[Tensor, Tensor]:
        """Scale-free, as the errors of a slow system would vanish under Adam's epsilon."""
        loss = loss_of(examples[members])
        return loss.log(), loss

    optimiser = torch.optim.AdamW(
        network.parameters(), betas=ADAM_BETAS, weight_decay=WEIGHT_DECAY, fused=True
    )
    key = stage.replace(" ", "-")
    for epoch in range(resume(checkpoints.load(key), network, optimiser), schedule.epochs):
        order = torch.randperm(len(examples), generator=generator(schedule.seed, epoch))
        loss = run_epoch(optimiser, schedule, epoch, order[:per_epoch], in_logarithm)
        checkpoints.save(key, snapshot(epoch + 1, network, optimiser))
        progress.report((epoch + 1) / schedule.epochs, stage, loss)
