"""The one trainer of bus-local models, for recordings and for simulated runs.

Each source is fitted by itself, on its playback, so the work is linear in the grid and uses all
cores.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from threadpoolctl import threadpool_limits

from voltfold.grid_cases.analysis.small_signal import linearise
from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.grid.surrogate.stated import Division, as_stated, black_box, divided
from voltfold.models.grid.surrogate.weights import Weights, learned_units, weights_of
from voltfold.models.grid.training.fitting import (
    following_parts,
    inverter_parts,
    machine_parts,
    machine_search,
    stated_search,
)
from voltfold.models.grid.training.fitting.kind import Kind, Part, Site
from voltfold.models.grid.training.fitting.least_squares import Fit, Problem
from voltfold.models.grid.training.fitting.search import Search
from voltfold.models.grid.training.fitting.selection import (
    Halves,
    first_pass,
    improve,
    resolved,
    second_pass,
    site_of,
)
from voltfold.models.grid.training.fitting.uncertainty import (
    ANCHORS,
    determined_parameters,
    with_ensemble,
)
from voltfold.models.grid.training.fitting.warm_start import KeptFit, dump_fits, read_fits
from voltfold.models.grid.training.playback.data import SourceData
from voltfold.models.progress import OpenEnded, Progress
from voltfold.models.threads import on_all_cores

HARMLESS_GROWTH_PER_S = 0.01  # a mode that is truly neutral is learned a little to either side
MOST_DONORS = 3
WIDEST_INERTIA_SHARE = 0.2
_PARTS: list[Part] = [
    *machine_parts.ALL,
    inverter_parts.DROOP,
    *inverter_parts.NEURAL_DROOPS.values(),
    *following_parts.ALL,
]


class Learned(NamedTuple):
    weights: Weights
    kinds: dict[str, str]  # by source bus, like the next
    parameters: dict[str, dict[str, float]]  # those that the runs determine
    stated_errors: dict[str, float]  # by unit, as in `Validation`
    unrecorded: tuple[int, ...] = ()  # sources that no run shows, which stay as they are
    fit_record: bytes = b""  # as in `Surrogate`


class _Result(NamedTuple):
    """Of one source, after one stage."""

    site: Site
    fit: Fit
    error: float
    members: Reals  # (member, coordinate); none before the last stage

    def arrays(self, known: list[Part]) -> Weights:
        parts = [known.index(part) for part in self.fit.kind.parts]
        numbers = [self.site.size, self.site.substeps, self.error]
        arrays = parts, numbers, self.fit.vector, self.fit.squares, self.members
        return {name: np.array(a) for name, a in zip(_SAVED, arrays, strict=True)}


_SAVED = "parts", "numbers", "vector", "squares", "members"


class TrainingData(NamedTuple):
    sources: list[SourceData]
    folds: Indices  # (run,) the member of the ensemble that does not see it
    # Of the voltages of recordings. Simulated runs have none, and their grid's units are not read.
    noise_pu: float | None = None


def learn(
    grid: Grid,
    data: TrainingData,
    seed: int,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    halves: Halves = "both",
    start: bytes = b"",
) -> Learned:
    """A model with a growing mode is never kept: a few seconds of data hardly show a slow one.

    Should what was learned beside the experts cause one, the experts are tried alone.
    `start` is an earlier model's `fit_record`, which only the first attempt starts from.
    """
    attempts = [halves, "expert"] if halves == "both" else [halves]
    steps = OpenEnded(progress, 0.9)
    for attempt in cast(list[Halves], attempts):
        part = steps.progress if attempt == halves else steps.remainder()
        earlier = read_fits(start) if attempt == halves else {}
        with threadpool_limits(1):  # the sources are already spread over the cores
            learned = _Trainer(grid, *data, seed, checkpoints, attempt, earlier).learn(part)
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
    noise_pu: float | None
    seed: int
    checkpoints: Checkpoints
    halves: Halves
    earlier: Mapping[str, KeptFit]  # by source bus

    def learn(self, progress: Progress) -> Learned:
        choosing, finishing = progress.shared(65, 35)
        first = self._stage("chosen", "choosing each source's kind", choosing, self._chosen)
        donors = _donors(list(first.values()))
        results = self._stage(
            "finished",
            "fitting to all runs",
            finishing,
            lambda k: self._finished(k, first[k], donors),
        )
        sources = range(len(self.data))
        units = self.grid.assemble([u for k in sources for u in self._units(k, results.get(k))])
        buses = [source.bus for source in self.grid.sources]
        parameters = on_all_cores(
            lambda k: self._determined(k, results[k]) if k in results else {}, sources
        )
        return Learned(
            weights_of(units, self._ensemble(units, results), self._unrecorded),
            {buses[k]: self._words(k, results.get(k)) for k in sources},
            dict(zip(buses, parameters, strict=True)),
            {
                unit.name: float(f"{result.error:.3g}")
                for k, result in results.items()
                for unit in self._divisions[k].stated_units
            },
            self._unrecorded,
            dump_fits({buses[k]: self._kept(k, result) for k, result in results.items()}),
        )

    @cached_property
    def _unrecorded(self) -> tuple[int, ...]:
        """A simulator's own units are never copied, and something must be left to learn."""
        unseen = tuple(k for k, data in enumerate(self.data) if not data.is_recorded)
        return () if self.noise_pu is None or len(unseen) == len(self.data) else unseen

    @cached_property
    def _divisions(self) -> list[Division]:
        divide = black_box if self.noise_pu is None else divided
        return [
            as_stated(source) if k in self._unrecorded else divide(source)
            for k, source in enumerate(self.grid.sources)
        ]

    @cached_property
    def _fixed(self) -> list[Kind]:
        """By source: the unit that is fitted, as the grid has it, if anything there is stated."""
        return [
            stated_search.fixed_kind(each.unit) if each.stated_units else Kind(())
            for each in self._divisions
        ]

    def _parts(self, k: int) -> list[Part]:
        return [*_PARTS, *self._fixed[k].parts]

    def _units(self, k: int, result: _Result | None) -> list[Unit]:
        if result is None:
            return list(self._divisions[k].units)
        division, own = self._divisions[k], result.fit.kind.unit(result.fit.vector, result.site)
        own = replace(division.unit, generator=own.generator, correction=own.correction)
        return [own if unit is division.unit else unit for unit in division.units]

    def _words(self, k: int, result: _Result | None) -> str:
        division = self._divisions[k]
        if result is None:
            words = "; ".join(stated_search.fixed_kind(unit).words for unit in division.units)
            origin = "assumed" if self.grid.sources[k].assumed else "stated"
            return f"not recorded, so as {origin}: {words}"
        if not division.others:
            return result.fit.kind.words
        kinds = (
            result.fit.kind if unit is division.unit else stated_search.fixed_kind(unit)
            for unit in division.units
        )
        return "; ".join(
            f"{u.id}: {kind.words}" for u, kind in zip(division.units, kinds, strict=True)
        )

    def _ensemble(self, units: UnitSet, results: Mapping[int, _Result]) -> Reals:
        """(member, parameter). A stated machine's inertia varies by the unit's mismatch, or the
        members would agree where a swing magnifies that, as near a loss of synchronism."""
        ensemble, rng = (
            np.tile(units.parameters, (len(ANCHORS), 1)),
            np.random.default_rng(self.seed),
        )
        for k, result in results.items():
            own = units.first_unit[k] + self._divisions[k].fitted
            variants = result.fit.kind.variants(result.members, result.site)
            ensemble[:, slice(*units.first_parameter[own : own + 2])] = variants.parameters.T
            for unit in range(*units.first_unit[k : k + 2]):
                is_stated = unit != own or not result.fit.kind.parts[0].priors
                if is_stated and "inertia_s" in units.equations[unit].parameters:
                    shares = min(result.error, WIDEST_INERTIA_SHARE) * rng.permutation(ANCHORS)
                    ensemble[:, units.parameter_place(unit, "inertia_s")] *= 1 + shares[:, None]
        return ensemble

    def _stage(
        self, key: str, words: str, progress: Progress, work: Callable[[int], _Result]
    ) -> dict[int, _Result]:
        """For each source that the runs show, unless a checkpoint has its result."""
        sources = [k for k in range(len(self.data)) if k not in self._unrecorded]
        errors: list[float] = []
        reporting = threading.Lock()

        def of_source(k: int) -> _Result:
            saved = self.checkpoints.load(f"{self.halves}-{key}-{k}")
            result = self._restored(k, saved) if saved else work(k)
            with reporting:
                if not saved:
                    self.checkpoints.save(f"{self.halves}-{key}-{k}", result.arrays(self._parts(k)))
                errors.append(result.error)
                progress.report(len(errors) / len(sources), words, float(np.median(errors)) ** 2)
            return result

        progress.report(0, words)
        return dict(zip(sources, on_all_cores(of_source, sources), strict=True))

    def _restored(self, k: int, saved: Mapping[str, Any]) -> _Result:
        parts, numbers, vector, squares, members = (np.asarray(saved[name]) for name in _SAVED)
        size, substeps, error = numbers.tolist()
        kind = Kind(tuple(self._parts(k)[place] for place in parts))
        site = self._site(k)._replace(size=size, substeps=int(substeps))
        return _Result(site, Fit(kind, vector, squares), error, members)

    def _search(self, k: int, site: Site) -> Search:
        return Search(self.data[k], site, self.grid.frequency_hz)

    def _earlier(self, k: int) -> KeptFit | None:
        return self.earlier.get(self.grid.sources[k].bus)

    def _site(self, k: int) -> Site:
        site, earlier = site_of(self._divisions[k], self.data[k]), self._earlier(k)
        return site._replace(swings=earlier.swings) if earlier else site

    def _kept(self, k: int, result: _Result) -> KeptFit:
        search = self._search(k, result.site)
        return KeptFit.of(result.fit, result.site, search.error(result.fit, quantile=1))

    def _resumed(self, k: int) -> Search | None:
        """From the earlier fit. None if there is none, or if the runs call for another kind."""
        if (earlier := self._earlier(k)) is None:
            return None
        site = self._site(k)._replace(size=earlier.size, substeps=earlier.substeps)
        if (fit := earlier.refitted(self._search(k, site), self._parts(k))) is None:
            return None
        search = self._search(k, site)
        search.adopt(fit)
        if not earlier.still_holds(search):
            if self._divisions[k].stated_roles or not machine_search.is_detailed(fit):
                return None
            improve(search)
        return search

    def _chosen(self, k: int) -> _Result:
        if search := self._resumed(k):
            return _Result(search.site, search.best, search.error(), np.zeros(0))
        data, division, frequency_hz = self.data[k], self._divisions[k], self.grid.frequency_hz
        site = self._site(k)
        if division.stated_units:
            site = resolved(data, site, frequency_hz, self._fixed[k])
        if division.stated_roles:
            search = self._search(k, site)
            stated_search.complete_stated(search, division, self._fixed[k])
        else:
            search = first_pass(data, site, frequency_hz, self.halves)
        return _Result(search.site, search.best, search.error(), np.zeros(0))

    def _finished(self, k: int, chosen: _Result, donors: Sequence[tuple[Fit, float]]) -> _Result:
        search, rng = self._search(k, chosen.site), np.random.default_rng((self.seed, k))
        search.adopt(chosen.fit)
        division, earlier = self._divisions[k], self._earlier(k)
        is_settled = division.stated_roles or (earlier and earlier.suffices(search))
        if not is_settled and following_parts.CONVERTER not in chosen.fit.kind.parts:
            second_pass(search, donors, self.halves, rng)
        search.hold_nothing_out()
        machine_search.settle_limits(search)
        problem = search.problem(search.best.kind)
        vector, members = with_ensemble(problem, search.best.vector, self.folds, rng)
        error = search.error()
        if division.stated_units and self.noise_pu is not None:
            links_pu = np.linalg.norm(self.grid.admittance[[self.grid.source_rows[k]]].data)
            error = stated_search.mismatch(search, self.noise_pu * float(links_pu))
        return _Result(search.site, search.best._replace(vector=vector), error, members)

    def _determined(self, k: int, result: _Result) -> dict[str, float]:
        problem = Problem(self._search(k, result.site).playback, result.site, result.fit.kind)
        return determined_parameters(problem, result.fit.vector, result.members)


def _donors(results: Sequence[_Result]) -> list[tuple[Fit, float]]:
    """The best fit of each of the best kinds of detailed machine."""
    by_kind: dict[str, tuple[Fit, float]] = {}
    for each in sorted(results, key=lambda result: result.error):
        if machine_search.is_detailed(each.fit) and all(p.priors for p in each.fit.kind.parts):
            by_kind.setdefault(each.fit.kind.words, (each.fit, each.error))
    return list(by_kind.values())[:MOST_DONORS]
