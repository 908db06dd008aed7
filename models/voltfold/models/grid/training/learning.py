"""The one trainer of bus-local models, for recordings and for simulated runs.

Each source is fitted by itself, on its playback, so the work is linear in the grid and uses all
cores.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from voltfold.grid_cases.analysis.small_signal import linearise
from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.grid.surrogate.weights import Weights, learned_units, weights_of
from voltfold.models.grid.training.fitting import inverter_parts, machine_parts, machine_search
from voltfold.models.grid.training.fitting.kind import Kind, Part, Site
from voltfold.models.grid.training.fitting.least_squares import Fit, Problem
from voltfold.models.grid.training.fitting.search import Search
from voltfold.models.grid.training.fitting.selection import (
    Halves,
    first_pass,
    second_pass,
    site_of,
    sized,
)
from voltfold.models.grid.training.fitting.uncertainty import determined_parameters, with_ensemble
from voltfold.models.grid.training.playback.data import SourceData
from voltfold.models.progress import OpenEnded, Progress
from voltfold.models.threads import on_all_cores

HARMLESS_GROWTH_PER_S = 0.01  # a mode that is truly neutral is learned a little to either side
MOST_DONORS = 3
_PARTS: list[Part] = [
    *machine_parts.ALL,
    inverter_parts.DROOP,
    *inverter_parts.NEURAL_DROOPS.values(),
]


class Learned(NamedTuple):
    weights: Weights
    kinds: dict[str, str]  # by source bus, like the next
    parameters: dict[str, dict[str, float]]  # those that the runs determine


class _Result(NamedTuple):
    """Of one source, after one stage."""

    site: Site
    fit: Fit
    error: float
    members: Reals  # (member, coordinate); none before the last stage

    def tensors(self) -> dict[str, Tensor]:
        parts = [_PARTS.index(part) for part in self.fit.kind.parts]
        numbers = [self.site.size, self.error]
        arrays = parts, numbers, self.fit.vector, self.fit.squares, self.members
        return {name: torch.tensor(np.array(a)) for name, a in zip(_SAVED, arrays, strict=True)}


_SAVED = "parts", "numbers", "vector", "squares", "members"


class TrainingData(NamedTuple):
    sources: list[SourceData]
    folds: Indices  # (run,) the member of the ensemble that does not see it


def learn(
    grid: Grid,
    data: TrainingData,
    seed: int,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    halves: Halves = "both",
) -> Learned:
    """A model with a growing mode is never kept: a few seconds of data hardly show a slow one.

    Should what was learned beside the experts cause one, the experts are tried alone.
    """
    attempts = [halves, "expert"] if halves == "both" else [halves]
    steps = OpenEnded(progress, 0.9)
    for attempt in cast(list[Halves], attempts):
        part = steps.progress if attempt == halves else steps.remainder()
        with threadpool_limits(1):  # the sources are already spread over the cores
            learned = _Trainer(grid, *data, seed, checkpoints, attempt).learn(part)
        units = learned_units(grid, learned.weights).units
        if not (instability := linearise(grid, units).instability(HARMLESS_GROWTH_PER_S)):
            return learned
    raise InputError(
        "runs",
        f"every model fitted to them is unstable at the operating point: {instability}. Check that"
        " the grid settles after its events and that no event is missing, or add runs.",
    )


@dataclass(frozen=True, eq=False)
class _Trainer:
    grid: Grid
    data: list[SourceData]
    folds: Indices
    seed: int
    checkpoints: Checkpoints
    halves: Halves

    def learn(self, progress: Progress) -> Learned:
        choosing, finishing = progress.shared(65, 35)
        first = self._stage("chosen", "choosing each source's kind", choosing, self._chosen)
        donors = _donors(first)
        results = self._stage(
            "finished",
            "fitting to all runs",
            finishing,
            lambda k: self._finished(k, first[k], donors),
        )
        units = self.grid.assemble(
            [each.fit.kind.unit(each.fit.vector, each.site) for each in results]
        )
        ensemble = [each.fit.kind.variants(each.members, each.site).parameters for each in results]
        buses = [source.bus for source in self.grid.sources]
        parameters = on_all_cores(lambda k: self._determined(k, results[k]), range(len(buses)))
        return Learned(
            weights_of(units, np.vstack(ensemble).T),
            {bus: each.fit.kind.words for bus, each in zip(buses, results, strict=True)},
            dict(zip(buses, parameters, strict=True)),
        )

    def _stage(
        self, key: str, words: str, progress: Progress, work: Callable[[int], _Result]
    ) -> list[_Result]:
        """For each source, unless a checkpoint has its result."""
        errors: list[float] = []
        reporting = threading.Lock()

        def of_source(k: int) -> _Result:
            saved = self.checkpoints.load(f"{self.halves}-{key}-{k}")
            result = self._restored(k, saved) if saved else work(k)
            with reporting:
                if not saved:
                    self.checkpoints.save(f"{self.halves}-{key}-{k}", result.tensors())
                errors.append(result.error)
                progress.report(len(errors) / len(self.data), words, float(np.median(errors)) ** 2)
            return result

        progress.report(0, words)
        return on_all_cores(of_source, range(len(self.data)))

    def _restored(self, k: int, saved: Mapping[str, Tensor]) -> _Result:
        parts, (size, error), vector, squares, members = (saved[name].numpy() for name in _SAVED)
        kind = Kind(tuple(_PARTS[part] for part in parts))
        site = site_of(self.grid.sources[k], self.data[k])._replace(size=float(size))
        return _Result(site, Fit(kind, vector, squares), float(error), members)

    def _search(self, k: int, site: Site) -> Search:
        return Search(self.data[k], site, self.grid.frequency_hz)

    def _chosen(self, k: int) -> _Result:
        site = site_of(self.grid.sources[k], self.data[k])
        search = self._search(k, sized(self.data[k], site, self.grid.frequency_hz))
        first_pass(search, self.halves)
        return _Result(search.site, search.best, search.error(), np.zeros(0))

    def _finished(self, k: int, chosen: _Result, donors: Sequence[tuple[Fit, float]]) -> _Result:
        search, rng = self._search(k, chosen.site), np.random.default_rng((self.seed, k))
        search.adopt(chosen.fit)
        second_pass(search, donors, self.halves, rng)
        problem = search.problem(search.best.kind)
        vector, members = with_ensemble(problem, search.best.vector, self.folds, rng)
        return _Result(search.site, search.best._replace(vector=vector), search.error(), members)

    def _determined(self, k: int, result: _Result) -> dict[str, float]:
        problem = Problem(self._search(k, result.site).playback, result.site, result.fit.kind)
        return determined_parameters(problem, result.fit.vector, result.members)


def _donors(results: Sequence[_Result]) -> list[tuple[Fit, float]]:
    """The best fit of each of the best kinds of detailed machine."""
    by_kind: dict[str, tuple[Fit, float]] = {}
    for each in sorted(results, key=lambda result: result.error):
        if machine_search.is_detailed(each.fit):
            by_kind.setdefault(each.fit.kind.words, (each.fit, each.error))
    return list(by_kind.values())[:MOST_DONORS]
