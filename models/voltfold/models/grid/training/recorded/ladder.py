"""Grows a model from the bare expert, and keeps the one that does best on the selection runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from voltfold.grid_cases.analysis.small_signal import linearise
from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.runs import Run
from voltfold.models.checkpoints import Checkpoints
from voltfold.models.grid.surrogate.local_weights import Weights
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.growing import first_guess
from voltfold.models.grid.training.recorded.choice import pooled, worth_its_size
from voltfold.models.grid.training.recorded.cleaning import CleanRun, clean_runs
from voltfold.models.grid.training.recorded.groups import Groups
from voltfold.models.grid.training.recorded.loop_tapes import SPLINE_DEGREE
from voltfold.models.grid.training.recorded.machine_form import (
    Freedom,
    with_machine_states,
    with_own_networks,
)
from voltfold.models.grid.training.recorded.scoring import replay
from voltfold.models.grid.training.recorded.split import Split
from voltfold.models.grid.training.stages import run_stage
from voltfold.models.grid.training.tapes import record_tapes
from voltfold.models.progress import OpenEnded, Progress

# A first guess rings at the wrong frequency. Over a short horizon that is still a small error.
HORIZONS_S = (0.5, 2.0)
GOAL = 2e-3  # of the selection runs' error, beyond their noise
A_MACHINE = (20.0, 1.0, 0.3, 2.0)  # the expert's first rates: about 8 s of inertia


@dataclass(frozen=True)
class _Candidate:
    weights: Weights
    excess: Reals  # (selection run,) as in `Replay`; infinite if it is unstable
    freedom: Freedom

    @property
    def error(self) -> float:
        return pooled(self.excess)


class Ladder:
    """Each step gets a part of `progress` that is about its share of the longest climb's work."""

    def __init__(self, grid: Grid, split: Split, noise_pu: float, checkpoints: Checkpoints) -> None:
        self._grid, self._split, self._noise_pu = grid, split, noise_pu
        self._checkpoints = checkpoints

    def climb(self, rng: np.random.Generator, progress: Progress) -> Weights:
        climbing = OpenEnded(progress, 0.82)
        reading, growing = climbing.progress.shared(3, 79)
        runs, groups = self._read(self._split.fitting, reading)
        _, impedance = record_tapes(self._grid, (clean.run for clean in runs), SPLINE_DEGREE)
        best = self._grown(groups, first_guess(impedance, 1, A_MACHINE), rng, growing)
        if not np.isfinite(best.error):
            raise InputError(
                "dataset",
                "every model fitted to it is unstable at the operating point. Check that the"
                " recorded grid settles after its events, and that no event is missing.",
            )
        # The size is settled, so the selection runs can teach too. More runs are trimmed shorter.
        rereading, finishing = climbing.rest().shared(3, 15)
        _, groups = self._read(self._split.fitting + self._split.selection, rereading)
        label = "with the selection runs"
        final = self._fit(groups, best.weights, label, 10, finishing, best.freedom)
        return (final if final.error <= best.error else best).weights

    def _read(self, runs: Sequence[Run], progress: Progress) -> tuple[list[CleanRun], Groups]:
        cleaning, linearising = progress.parts(2)
        clean = clean_runs(self._grid, runs, self._noise_pu, cleaning)
        return clean, Groups.of(self._grid, clean, linearising)

    def _grown(
        self, groups: Groups, guess: Weights, rng: np.random.Generator, progress: Progress
    ) -> _Candidate:
        early, whole, loose, network, states, last = progress.shared(4, 5, 10, 12, 85, 35)
        start = self._over_horizons(groups, guess, "the expert", early)
        expert = self._fit(groups, start, "the expert", 15, whole)
        small = self._loosened(groups, expert, "the expert", 8, loose)
        if small.error <= GOAL:
            return small
        start = with_own_networks(expert.weights, groups.signal_sizes(expert.weights), rng)
        large = _better(small, self._fit(groups, start, "a network on the expert", 15, network))
        if large.error > GOAL:
            # Not from the fitted expert, whose parameters have bent to make up for missing states.
            large = _better(large, self._with_states(groups, guess, rng, states))
        return small if large is small else self._loosened(groups, large, "the model", 5, last)

    def _with_states(
        self, groups: Groups, guess: Weights, rng: np.random.Generator, progress: Progress
    ) -> _Candidate:
        """Each source is fitted by itself first.

        Fitted together from the start, closely tied sources make up for each other's errors. That
        hardly shows at their terminals until an outage or a fault comes between them.
        """
        early, whole, alone, together = progress.shared(9, 9, 42, 25)
        apart = groups.apart()
        start = with_machine_states(guess, apart.signal_sizes(guess))
        start = self._over_horizons(apart, start, "hidden states", early)
        linear = self._fit(groups, start, "hidden states", 8, whole)
        if linear.error <= GOAL:
            return linear
        # Nor from this linear fit, which has bent to make up for limiters.
        start = with_own_networks(start, apart.signal_sizes(start), rng)
        start = self._run(apart, start, "a network on each source", 30, alone)
        return _better(linear, self._fit(groups, start, "all sources together", 10, together))

    def _over_horizons(
        self, groups: Groups, weights: Weights, label: str, progress: Progress
    ) -> Weights:
        for horizon_s, part in zip(HORIZONS_S, progress.parts(len(HORIZONS_S)), strict=True):
            stage = f"{label} over {1000 * horizon_s:.0f} ms"
            weights = self._run(groups.until(horizon_s), weights, stage, 8, part)
        return weights

    def _loosened(
        self, groups: Groups, best: _Candidate, label: str, iterations: int, progress: Progress
    ) -> _Candidate:
        last = best
        for freedom, part in zip((Freedom.IMPEDANCE, Freedom.ALL), progress.parts(2), strict=True):
            if best.error > GOAL:
                stage = f"{label} {freedom.value}"
                last = self._fit(groups, last.weights, stage, iterations, part, freedom)
                best = _better(best, last)
        return best

    def _fit(
        self,
        groups: Groups,
        start: Weights,
        label: str,
        iterations: int,
        progress: Progress,
        freedom: Freedom = Freedom.FORM,
    ) -> _Candidate:
        weights = self._run(groups, start, label, iterations, progress, freedom)
        model, runs = Surrogate(self._grid, "bus-local", weights), self._split.selection
        if linearise(self._grid, model.law.impedance_pu, model.law.slopes).instability():
            return _Candidate(weights, np.full(len(runs), np.inf), freedom)
        return _Candidate(weights, replay(model, runs, self._noise_pu).excess, freedom)

    def _run(
        self,
        groups: Groups,
        start: Weights,
        label: str,
        iterations: int,
        progress: Progress,
        freedom: Freedom = Freedom.FORM,
    ) -> Weights:
        fit = partial(groups.iterates, freedom=freedom)
        return run_stage(fit, start, iterations, label, progress, self._checkpoints).weights


def _better(simpler: _Candidate, larger: _Candidate) -> _Candidate:
    return larger if worth_its_size(larger.excess, simpler.excess) else simpler
