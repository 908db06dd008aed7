"""One source's best fit so far, and the tests that another must pass to replace it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.training.fitting.kind import Kind, Site, Values
from voltfold.models.grid.training.fitting.least_squares import (
    FLOOR_SHARE,
    SAMPLES_PER_RUN,
    Fit,
    Problem,
)
from voltfold.models.grid.training.playback.data import SourceData
from voltfold.models.grid.training.playback.replay import Playback

# A first guess rings at the wrong frequency. Over a short horizon that is still a small error.
FROM_SCRATCH_S, FROM_NEARBY_S = (0.3, 1.0), (1.0,)
# In the logarithm of the squared error: what each further coordinate must gain, and how much worse
# the held-out runs may get by chance.
GAIN_PER_COORDINATE, HELD_OUT_SLACK = 0.01, 0.03
# An error, as a share of the source's movement. A simulator's own steps leave as much.
NEGLIGIBLE = 4e-4
GOOD, POOR = 2e-3, 2e-2  # errors below which no other kind is tried, and above which all are
MOST_RUNS = 12, 60  # that a candidate is fitted to: an expert, and one with a neural network


class Search:
    """Candidates are fitted to some of the runs, and judged on the others too."""

    def __init__(self, data: SourceData, site: Site, frequency_hz: float) -> None:
        self.playback = Playback(
            data, site.rating_pu, site.base_pu, frequency_hz, site.others, site.substeps
        )
        self.site = site
        # Every third run is held out, counting from the liveliest down. The largest steps of the
        # set point come first: they move little, but no other run shows the turbine as well.
        steps = np.array(
            [data.setpoint_step_pu[data.run_steps[run + 1] - 1] for run in self.playback.runs]
        )
        is_largest = (steps != 0) & ((steps == steps.min()) | (steps == steps.max()))
        by_rank = np.lexsort((-self.playback.movement, ~is_largest))
        self._held_out = by_rank[2::3] if len(by_rank) > 2 else by_rank
        others = self.playback.runs[np.delete(by_rank, slice(2, None, 3))]
        self._few, self._many = (self.playback.of_runs(_some(others, most)) for most in MOST_RUNS)
        movement = self.playback.movement
        self._movement = movement + 0.1 * np.median(movement) + 1e-30  # a quiet run is mostly noise
        self._fits: list[Fit] = []  # ever better ones; their squares are of all runs

    def problem(self, kind: Kind, until_s: float = math.inf) -> Problem:
        playback = self._many if kind.has_network else self._few
        if len(shortened := playback.of_runs(None, until_s)):
            playback = shortened
        return Problem(playback, self.site, kind)

    def begun(self, kind: Kind, start: Values, horizons_s: Iterable[float]) -> Fit:
        """Roughly fitted over each horizon in turn."""
        fit = Fit(kind, kind.vector(start), np.zeros(0))
        for until_s in horizons_s:
            fit = self.problem(kind, until_s).fit(fit.vector, 10, 0.1)
        return fit

    def fitted(
        self,
        kind: Kind,
        starts: Sequence[Values],
        horizons_s: Iterable[float] = (),
        iterations: int = 25,
        least_gain: float = 0.03,
    ) -> Fit:
        """From whichever start does best over the horizons."""
        if not kind.priors:
            return self.played(kind, np.zeros(0))
        vectors = [self.begun(kind, start, horizons_s).vector for start in starts]
        problem = self.problem(kind)
        if len(vectors) > 1:
            vectors = [problem.fit(vector, 2).vector for vector in vectors]
            vectors = [problem.best_of(np.array(vectors)).vector]
        vector = problem.fit(vectors[0], iterations, least_gain).vector
        return self.played(kind, vector)

    def played(self, kind: Kind, vector: Reals, site: Site | None = None) -> Fit:
        """On all runs. `site` is that of another search of this unit, which found the vector."""
        variants = kind.variants(vector[None], site or self.site)
        return Fit(kind, vector, self.playback.squares(variants)[:, 0])

    @property
    def best(self) -> Fit:
        return self._fits[-1]

    def adopt(self, fit: Fit) -> None:
        self._fits.append(fit)

    def offer(self, fit: Fit) -> bool:
        """Whether it is the best from now on."""
        if is_better := not self._fits or self.is_better(fit, self.best):
            self.adopt(fit)
        return is_better

    def is_better(self, fit: Fit, rival: Fit) -> bool:
        usual = FLOOR_SHARE * np.median(np.minimum(fit.squares, rival.squares))
        floor = usual + NEGLIGIBLE**2 * self._movement
        gains = np.log((rival.squares + floor) / (fit.squares + floor))
        price = GAIN_PER_COORDINATE * (len(fit.vector) - len(rival.vector))
        return bool(gains.mean() > price and gains[self._held_out].mean() > price - HELD_OUT_SLACK)

    def error(self, fit: Fit | None = None, quantile: float = 0.8) -> float:
        """The RMS error as a share of the source's movement, in a run that is among the worse."""
        if not (fit or self._fits):
            return math.inf
        return math.sqrt(np.quantile((fit or self.best).squares / self._movement, quantile))

    def worst_error(self) -> float:
        """Often only one run has a fault close enough to show a limit."""
        return self.error(quantile=1)

    def hold_nothing_out(self) -> None:
        """Once the kind is settled."""
        self._few = self._many = self.playback
        self._held_out = np.arange(len(self._movement))

    def on_quiet_runs(self, kind: Kind, start: Values) -> Values:
        """Fitted to the quieter half of the runs, which reach no limit."""
        quiet = self.playback.runs[self.playback.movement <= np.median(self.playback.movement)]
        problem = Problem(self.playback.of_runs(_some(quiet, MOST_RUNS[0])), self.site, kind)
        return problem.fit(kind.vector(start), 20).values

    def scanned(self, fit: Fit, candidates: Sequence[Values]) -> Values | None:
        """Its values with the one change that promises most, once all else has adapted to it.

        No derivative leads to a limit that the fit does not reach yet, so such values are tried.
        """
        changes = [change for change in candidates if change.keys() <= fit.kind.priors.keys()]
        if not changes:
            return None
        usual = fit.kind.vector(fit.values)
        vectors = np.array([fit.vector, *(fit.kind.vector(each, usual) for each in changes)])
        promises = self.problem(fit.kind).promises(vectors)
        best = int(promises.argmin())
        # A limit may show in a single run, however many there are.
        least_gain = min(0.02 * promises[0], 0.25 * SAMPLES_PER_RUN)
        return fit.values | changes[best - 1] if promises[best] < promises[0] - least_gain else None


def _some(ranked: Indices, most: int) -> Indices:
    """Of too many, the liveliest and a spread of the rest."""
    if len(ranked) > most:
        spread = np.linspace(most // 3, len(ranked) - 1, most - most // 3).astype(int)
        ranked = ranked[np.r_[: most // 3, spread]]
    return np.sort(ranked)
