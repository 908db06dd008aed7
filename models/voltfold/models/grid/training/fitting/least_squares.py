"""Fits one kind of unit to a playback, by Levenberg-Marquardt with geodesic acceleration.

The cost is the sum over runs of the logarithm of the squared error, plus the prior's. The logarithm
keeps a run that cannot be interpolated, such as a pole slip, from spoiling the rest.
Derivatives are finite differences, with one vector lane for each coordinate.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.training.fitting.kind import Kind, Site, Values
from voltfold.models.grid.training.playback.replay import Playback, bounded
from voltfold.models.threads import stop_if_abandoned

# A run's errors are smooth, so it counts as only so many independent ones against the prior.
SAMPLES_PER_RUN = 20
# A floor under each run's squared error: this share of the error at this quantile of the runs. Well
# below it the cost is plain least squares, so only the worst few runs count as outliers.
FLOOR_SHARE, FLOOR_QUANTILE = 0.5, 0.85
SMALLEST_SHARE = 1e-12  # of the source's movement, as the least floor
DIFFERENCE = 1e-6
DAMPINGS = np.geomspace(0.01, 100, WIDTH)  # tried at once, around the last one that did best
PATIENCE = 3  # iterations, over which `least_gain` is counted


class Fit(NamedTuple):
    kind: Kind
    vector: Reals
    squares: Reals  # (run,) of the playback that it was fitted to

    @property
    def values(self) -> Values:
        return self.kind.values(self.vector)


@dataclass(frozen=True, eq=False)
class Problem:
    playback: Playback
    site: Site
    kind: Kind
    free: Flags | None = None  # by default, all coordinates
    centre: Reals | float = 0.0  # of the prior

    def squares(self, vectors: Reals) -> Reals:
        return self.playback.squares(self.kind.variants(vectors, self.site))

    def floor(self, squares: Reals) -> float:
        smallest = SMALLEST_SHARE * self.playback.usual_movement + 1e-30
        return float(FLOOR_SHARE * np.quantile(squares, FLOOR_QUANTILE) + smallest)

    def costs(self, vectors: Reals, squares: Reals, floor: float) -> Reals:
        """Twice the negative logarithm of the posterior."""
        prior = ((vectors - self.centre) ** 2).sum(axis=1)
        return np.asarray(SAMPLES_PER_RUN * np.log(squares + floor).sum(axis=0) + prior)

    def best_of(self, vectors: Reals, floor: float | None = None) -> Fit:
        vectors = vectors.clip(*self.kind.bounds)
        squares = self.squares(vectors)
        floor = floor or self.floor(squares.min(axis=1))
        best = self.costs(vectors, squares, floor).argmin()
        return Fit(self.kind, vectors[best], squares[:, best])

    def linearised(self, vector: Reals) -> "_Linearised":
        free = np.arange(len(vector)) if self.free is None else np.flatnonzero(self.free)
        steps = np.where(vector[free] + DIFFERENCE > self.kind.bounds[1][free], -1, 1) * DIFFERENCE
        vectors = np.tile(vector, (len(free) + 1, 1))
        vectors[1 + np.arange(len(free)), free] += steps
        squares, table = self.playback.residuals(self.kind.variants(vectors, self.site))
        floor = self.floor(squares[:, 0])
        # A run that blows up tells nothing of the way to go.
        is_sound = squares.max(axis=1) < 2 * squares[:, 0] + floor
        is_sound &= squares[:, 0] < 1e4 * (self.playback.movement + self.playback.usual_movement)
        rows = np.diff(self.playback.first_rows)
        weights = np.sqrt(SAMPLES_PER_RUN * is_sound / (squares[:, 0] + floor)).repeat(rows)
        table[~is_sound.repeat(rows)] = 0
        residuals = table[:, 0] * weights
        table *= weights[:, None]
        table -= residuals[:, None]
        return _Linearised(free, table[:, 1:], steps, residuals, weights, squares[:, 0], floor)

    def promises(self, vectors: Reals) -> Reals:
        """The weighted squared error that each would have after a step, by the first's Jacobian."""
        linear = self.linearised(vectors[0])
        table = linear.weighted(self.playback.residuals(self.kind.variants(vectors, self.site))[1])
        gradients = linear.projected(table)
        damped = linear.matrix() + SAMPLES_PER_RUN * np.eye(len(gradients))
        taken = (gradients * np.linalg.solve(damped, gradients)).sum(axis=0)
        return np.asarray((table**2).sum(axis=0) - taken)

    def precision(self, vector: Reals) -> Reals:
        """The inverse of the free coordinates' covariance, in the Laplace approximation."""
        return self.linearised(vector).matrix()

    def fit(self, start: Reals, iterations: int, least_gain: float = 0.03) -> Fit:
        """It stops once a few iterations take less than `least_gain` off the squared error."""
        fit, damping, gains = Fit(self.kind, start.clip(*self.kind.bounds), np.zeros(0)), 0.0, []
        linear = None
        for _ in range(iterations):
            stop_if_abandoned()
            linear = linear or self.linearised(fit.vector)
            fit, gain, damping = self._step(fit._replace(squares=linear.squares), linear, damping)
            gains.append(gain / (SAMPLES_PER_RUN * len(linear.squares)))
            linear = None if gain else linear  # a step that failed has left the vector as it was
            if len(gains) >= PATIENCE and sum(gains[-PATIENCE:]) < least_gain:
                break
        return fit

    def _step(self, fit: Fit, linear: "_Linearised", damping: float) -> tuple[Fit, float, float]:
        """The better fit, how much it took off the cost, and the damping to go on with."""
        free, (low, high) = linear.free, self.kind.bounds
        matrix = linear.matrix()
        gradient = (
            linear.projected(linear.residuals[:, None])[:, 0] + (fit.vector - self.centre)[free]
        )
        pinned = np.where(gradient > 0, (fit.vector <= low)[free], (fit.vector >= high)[free])
        matrix[pinned], matrix[:, pinned] = 0, 0
        values, basis = np.linalg.eigh(matrix)
        dampings = (damping or 0.1 * SAMPLES_PER_RUN * len(fit.squares)) * DAMPINGS

        def moved(gradients: Reals) -> Reals:
            steps = basis @ (
                basis.T @ (gradients * ~pinned[:, None]) / (values[:, None].clip(min=0) + dampings)
            )
            vectors = np.tile(fit.vector, (WIDTH, 1))
            vectors[:, free] -= steps.T
            return np.asarray(vectors.clip(low, high))

        straight = moved(gradient[:, None])
        squares, table = self.playback.residuals(self.kind.variants(straight, self.site))
        # The cost has long curved valleys. Geodesic acceleration bends the next try along them.
        table = linear.weighted(table)
        expected = linear.differences @ ((straight - fit.vector)[:, free] / linear.steps).T
        bent = moved(
            gradient[:, None] + linear.projected(table - linear.residuals[:, None] - expected)
        )
        vectors = np.vstack([fit.vector, straight, bent])
        squares = np.c_[fit.squares, squares, self.squares(bent)]
        costs = self.costs(vectors, squares, linear.floor)
        if not (best := costs.argmin()):
            return fit, 0.0, min(30 * dampings[-1], 1e30)
        better = Fit(self.kind, vectors[best], squares[:, best])
        return better, costs[0] - costs[best], max(dampings[(best - 1) % WIDTH], 0.1)

    def only(self, *prefixes: str) -> "Problem":
        """With all coordinates held but those whose names start so."""
        free = np.zeros(len(self.kind.bounds[0]), dtype=bool)
        for name, place in self.kind.places.items():
            free[place] = name.startswith(prefixes)
        return replace(self, free=free)


class _Linearised(NamedTuple):
    free: np.ndarray
    differences: Reals  # (row, free) of the weighted residuals; over `steps`, the Jacobian J
    steps: Reals
    residuals: Reals  # weighted
    weights: Reals
    squares: Reals
    floor: float

    def matrix(self) -> Reals:
        """J^T J and the prior's."""
        product = self.differences.T @ self.differences
        return np.asarray(product / np.outer(self.steps, self.steps) + np.eye(len(self.steps)))

    def weighted(self, residuals: Reals) -> Reals:
        return np.asarray(bounded(residuals) * self.weights[:, None])

    def projected(self, residuals: Reals) -> Reals:
        """J^T times (row, case)."""
        return np.asarray(self.differences.T @ residuals / self.steps[:, None])
