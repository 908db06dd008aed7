"""Fits one network by AdamW, in epochs that a checkpoint can resume exactly."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from voltfold.models.checkpoints import Checkpoints, resume, snapshot
from voltfold.models.hybrid.training import Schedule
from voltfold.models.progress import Progress

WEIGHT_DECAY = 1e-4


def learning_rate(width: int) -> float:
    """A step of Adam changes a wider layer's output more."""
    return min(0.5 / width, 1e-2)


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
    """`loss_of` gets a batch of `examples` and is positive. `stage` also keys the checkpoint.

    An epoch takes all the examples, or a fresh draw of `per_epoch` of them.
    """
    optimiser = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
    )
    key = stage.replace(" ", "-")
    for epoch in range(resume(checkpoints.load(key), network, optimiser), schedule.epochs):
        order = torch.randperm(len(examples), generator=schedule.generator(epoch))
        batches, losses = order[:per_epoch].split(schedule.batch_size), []
        for k, members in enumerate(batches):
            share = (epoch + (k + 0.5) / len(batches)) / schedule.epochs
            optimiser.param_groups[0]["lr"] = schedule.rate_at(share)
            optimiser.zero_grad()
            loss = loss_of(examples[members])
            # Scale-free, as the errors of a slow system would vanish under Adam's epsilon.
            loss.log().backward()
            # One example that blows up must not take the weights with it.
            if nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                optimiser.step()
                losses.append(loss.item())
        if not losses:
            raise ArithmeticError(f"No batch of epoch {epoch + 1} had a finite gradient.")
        checkpoints.save(key, snapshot(epoch + 1, network, optimiser))
        progress.report((epoch + 1) / schedule.epochs, stage, float(np.mean(losses)))
