"""Grows a model from the bare expert, and keeps the one that does best on the selection runs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.small_signal import linearise
from voltfold.models.checkpoints import Checkpoints
from voltfold.models.grid.local_weights import Weights
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.training.growing import first_guess
from voltfold.models.grid.training.recorded.cleaning import clean_runs
from voltfold.models.grid.training.recorded.groups import Groups
from voltfold.models.grid.training.recorded.loop_tapes import SPLINE_DEGREE
from voltfold.models.grid.training.recorded.machine_form import (
    Freedom,
    with_more_states,
    with_own_networks,
)
from voltfold.models.grid.training.recorded.scoring import replay
from voltfold.models.grid.training.recorded.split import Split
from voltfold.models.grid.training.stages import run_stage
from voltfold.models.grid.training.tapes import record_tapes
from voltfold.models.progress import Progress

# A first guess rings at the wrong frequency. Over a short horizon that is still a small error.
HORIZONS_S = (0.5, 2.0)
HIDDEN_STATES = 4, 6, 8
GOAL = 2e-3  # of the selection runs' error, beyond their noise
WORTH_ITS_SIZE = 0.95  # a larger model must bring the error below this share
A_MACHINE = (20.0, 1.0, 0.3, 2.0)  # the expert's first rates: about 8 s of inertia
EXPECTED_ITERATIONS = 200  # of the whole ladder, for the progress bar


@dataclass(frozen=True)
class _Candidate:
    weights: Weights
    error: float  # infinite if it is unstable
    freedom: Freedom


class Ladder:
    def __init__(
        self,
        grid: Grid,
        split: Split,
        noise_pu: float,
        progress: Progress,
        checkpoints: Checkpoints,
    ) -> None:
        self._grid, self._split, self._noise_pu = grid, split, noise_pu
        self._progress, self._checkpoints, self._iterations = progress, checkpoints, 0
        progress.report(0, "reading the runs")
        runs = clean_runs(grid, split.fitting, noise_pu)
        self._groups = Groups.of(grid, runs)
        _, tapes = record_tapes(grid, (clean.run for clean in runs), SPLINE_DEGREE)
        self._guess = first_guess(tapes, 1, A_MACHINE)

    def climb(self, rng: np.random.Generator) -> Weights:
        expert = self._from_scratch(self._guess, "the expert")
        best = self._loosened(expert, "the expert")
        if best.error > GOAL:
            larger = self._better(best, self._with_network(expert, "the expert", rng))
            if larger.error > GOAL:
                larger = self._better(larger, self._with_states(rng))
            if larger is not best:
                best = self._better(best, self._loosened(larger, "the model"))
        if not np.isfinite(best.error):
            raise InputError(
                "dataset",
                "every model fitted to it is unstable at the operating point. Check that the"
                " recorded grid settles after its events, and that no event is missing.",
            )
        # The size is settled, so the selection runs can teach too. More runs are trimmed shorter.
        runs = clean_runs(self._grid, self._split.fitting + self._split.selection, self._noise_pu)
        self._groups = Groups.of(self._grid, runs)
        final = self._fit(best.weights, "with the selection runs", 10, best.freedom)
        return (final if final.error <= best.error else best).weights

    def _from_scratch(self, weights: Weights, label: str) -> _Candidate:
        for horizon_s in HORIZONS_S:
            stage = f"{label} over {1000 * horizon_s:.0f} ms"
            weights = self._run(self._groups.until(horizon_s), weights, stage, 8, Freedom.FORM)
        return self._fit(weights, label, 15)

    def _loosened(self, best: _Candidate, label: str) -> _Candidate:
        last = best
        for freedom in (Freedom.IMPEDANCE, Freedom.ALL):
            if best.error > GOAL:
                last = self._fit(last.weights, f"{label} {freedom.value}", 8, freedom)
                best = self._better(best, last)
        return best

    def _with_states(self, rng: np.random.Generator) -> _Candidate:
        """Not from the fitted expert, whose parameters have bent to make up for missing states."""

        def grown(weights: Weights, count: int) -> tuple[Weights, str]:
            sizes = self._groups.signal_sizes(weights)
            return with_more_states(weights, count, sizes), f"{count} hidden states"

        linear = self._from_scratch(*grown(self._guess, HIDDEN_STATES[0]))
        # The network comes before more states: limiters would hide what those are good for.
        last = self._with_network(linear, "the states", rng)
        best = self._better(linear, last)
        for count in HIDDEN_STATES[1:]:
            if best is last and best.error > GOAL:
                last = self._fit(*grown(last.weights, count), 20)
                best = self._better(best, last)
        return best

    def _with_network(self, linear: _Candidate, label: str, rng: np.random.Generator) -> _Candidate:
        sizes = self._groups.signal_sizes(linear.weights)
        start = with_own_networks(linear.weights, sizes, rng)
        return self._fit(start, f"a network on {label}", 15)

    @staticmethod
    def _better(simpler: _Candidate, other: _Candidate) -> _Candidate:
        return other if other.error <= WORTH_ITS_SIZE * simpler.error else simpler

    def _fit(
        self, start: Weights, label: str, iterations: int, freedom: Freedom = Freedom.FORM
    ) -> _Candidate:
        weights = self._run(self._groups, start, label, iterations, freedom)
        model = Surrogate(self._grid, "bus-local", weights)
        unstable = linearise(self._grid, model.law.impedance_pu, model.law.slopes).instability()
        error = np.inf if unstable else replay(model, self._split.selection, self._noise_pu).excess
        return _Candidate(model.weights, error, freedom)

    def _run(
        self, groups: Groups, start: Weights, label: str, most: int, freedom: Freedom
    ) -> Weights:
        fit = partial(groups.iterates, freedom=freedom)
        shares = np.minimum([self._iterations, self._iterations + most], EXPECTED_ITERATIONS)
        self._iterations += most
        progress = self._progress.part(*shares / EXPECTED_ITERATIONS)
        return run_stage(fit, start, most, label, progress, self._checkpoints).weights
