"""Trains several methods on one constrained system, and follows their errors over time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.models.experiments.experiment import Cell, Panel, Setup
from voltfold.models.ode.neural import Method
from voltfold.models.systems.constrained.fitting import Fitting
from voltfold.models.systems.constrained.flow import Flow
from voltfold.models.systems.constrained.network import LearnedRate
from voltfold.models.systems.constrained.system import ConstrainedSystem
from voltfold.models.systems.plugin import Work

NOTHING_CHANGES = "nothing changes"
EVALUATIONS_PER_STEP = 6
FLOOR = 1e-17  # where a logarithmic plot shows an error of exactly zero


@dataclass(frozen=True)
class Recipe:
    width: int
    depth: int
    rate_epochs: int
    segment_epochs: int
    batch_size: int

    def __str__(self) -> str:
        return (
            f"{self.depth} x {self.width}, {self.rate_epochs} epochs on rates and"
            f" {self.segment_epochs} on segments, in batches of {self.batch_size}"
        )

    def scaled(self, setup: Setup) -> Self:
        rates, segments = map(setup.scaled, (self.rate_epochs, self.segment_epochs))
        return replace(self, rate_epochs=rates, segment_epochs=segments)

    def train(
        self,
        system: ConstrainedSystem,
        runs: Tensor,
        methods: Sequence[Method],
        seed: int,
        work: Work,
    ) -> Iterator[Flow]:
        """The methods share one network's fit to the rates, which is by the first of them."""
        shared = LearnedRate(system, self.width, self.depth, seed)
        fitting = Fitting(shared, runs, seed, self.batch_size)
        fitting.fit_rates(methods[0], self.rate_epochs, work.part(0, 0.5))
        parts = work.progress.part(0.5, 1).parts(len(methods))
        for method, progress in zip(methods, parts, strict=True):
            own = replace(fitting, network=deepcopy(shared))
            own.fit_segments(method, self.segment_epochs, replace(work, progress=progress))
            yield Flow(own.network, method)


class Errors(NamedTuple):
    """Of one method. NaN after a stop."""

    state: Tensor  # (run, time) relative
    constraint: Tensor  # (run, time) the residual's Euclidean length
    evaluations: Tensor  # (run,) of the network

    @classmethod
    def pooled(cls, seeds: Sequence[Self]) -> Self:
        return cls._make(torch.cat(parts) for parts in zip(*seeds, strict=True))

    def cells(self, samples: Sequence[int]) -> list[Cell]:
        """Mean state errors at those samples; the mean constraint error at the end and its
        largest value; the mean evaluations; the runs that stopped early."""
        return [
            *(float(self.state[:, sample].nanmean()) for sample in samples),
            float(self.constraint[:, -1].nanmean()),
            float(self.constraint.nan_to_num().max()),
            round(float(self.evaluations.double().mean())),
            int(self.state[:, -1].isnan().sum()),
        ]


@dataclass(frozen=True, eq=False)
class Trial:
    """The test runs, which every method is to predict from their starts."""

    system: ConstrainedSystem
    time_s: Tensor
    true: Tensor  # (run, time, size)
    chaotic: bool  # the error is then relative to the sum of both sizes, so it is 1 at most

    def of_flow(
        self,
        flow: Flow,
        *,
        restore: bool = True,
        starts: Tensor | None = None,
        convert: Callable[[Tensor], Tensor] = lambda runs: runs,
    ) -> Errors:
        """A flow in other coordinates needs its own `starts`, and a way to `convert` its runs."""
        starts = self.true[:, 0] if starts is None else starts
        solutions = flow.run(starts, self.time_s, restore=restore)
        return self._errors(convert(solutions.states), EVALUATIONS_PER_STEP * solutions.steps)

    def of_nothing_changes(self) -> Errors:
        return self._errors(self.true[:, :1].expand_as(self.true), torch.zeros(len(self.true)))

    def _errors(self, runs: Tensor, evaluations: Tensor) -> Errors:
        size = self.true.norm(dim=2) + self.chaotic * runs.norm(dim=2)
        residuals = [self.system.residual(u, self.true[:, 0]) for u in runs.unbind(dim=1)]
        constraint = torch.stack(residuals, dim=1).norm(dim=2)
        return Errors((runs - self.true).norm(dim=2) / size, constraint, evaluations)


def pooled(seeds: Sequence[Mapping[str, Errors]]) -> dict[str, Errors]:
    return {label: Errors.pooled([seed[label] for seed in seeds]) for label in seeds[0]}


def error_panels(
    title: str, constraint: str, time_s: Tensor, results: Mapping[str, Errors]
) -> list[Panel]:
    def curve(errors: Tensor) -> tuple[Reals, Reals]:
        return time_s[1:].numpy(), errors[:, 1:].nanmean(dim=0).clamp(min=FLOOR).numpy()

    state = {label: curve(errors.state) for label, errors in results.items()}
    violation = {
        label: curve(errors.constraint)
        for label, errors in results.items()
        if label != NOTHING_CHANGES
    }
    return [
        Panel(title, "time (s)", "relative state error", state, log_y=True),
        Panel(title, "time (s)", constraint, violation, log_y=True),
    ]
