"""Runs one fit until it stalls, and lets it go on from its last iterate after a crash."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from voltfold.models.checkpoints import Checkpoints
from voltfold.models.grid.surrogate.local_weights import Weights
from voltfold.models.progress import Progress

PATIENCE, LEAST_GAIN = 10, 0.97  # stop when this many iterations gain less than 3%


@dataclass(frozen=True)
class Iterate:
    weights: Weights
    error: float  # a root-mean-square error, in the fit's own measure


Fit = Callable[[Weights], Iterator[Iterate]]


def run_stage(
    fit: Fit,
    start: Weights,
    iterations: int,
    label: str,
    progress: Progress,
    checkpoints: Checkpoints,
) -> Iterate:
    """`label` must differ from stage to stage."""
    key = "-".join(label.replace(",", "").split())
    weights = dict(checkpoints.load(key) or start | {"errors": torch.zeros(0)})
    errors: list[float] = weights.pop("errors").tolist()
    progress.report(len(errors) / iterations, f"fitting {label}")
    iterates = fit(weights)
    while len(errors) < iterations and not _stalled(errors) and (iterate := next(iterates, None)):
        weights, errors = iterate.weights, [*errors, iterate.error]
        tensors = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
        checkpoints.save(key, tensors | {"errors": torch.tensor(errors, dtype=torch.float64)})
        progress.report(len(errors) / iterations, f"fitting {label}", iterate.error**2)
    return Iterate(weights, errors[-1])


def _stalled(errors: list[float]) -> bool:
    return len(errors) > PATIENCE and errors[-1] > LEAST_GAIN * errors[-1 - PATIENCE]
