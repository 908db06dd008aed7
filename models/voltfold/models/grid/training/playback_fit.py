"""Fits the bus-local weights to the tapes by Levenberg-Marquardt.

The cost is the mean, over sources, runs and the two parts of e, of log(mean squared error + floor).
The logarithm lets quiet sources count as much as lively ones, and keeps a run that cannot be
interpolated (a voltage collapse, a pole slip) from spoiling the rest.
"""

from collections.abc import Iterator

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.surrogate.local_weights import Weights
from voltfold.models.grid.training.playback import play
from voltfold.models.grid.training.stages import Iterate
from voltfold.models.grid.training.tapes import Tapes
from voltfold.models.grid.training.vectors import Vectors
from voltfold.models.threads import on_all_cores

SMALLEST_SQUARED_ERROR = 1e-16  # the simulator's own
TRIES = 8


class PlaybackFit:
    def __init__(self, tapes: Tapes, start: Weights, *, mild_runs: bool = False) -> None:
        """With `mild_runs` the floor is low, so that the runs that it can fit exactly decide."""
        self._tapes, self._vectors = tapes, Vectors(start)
        self._floor_quantile, self._floor_factor = (0.1, 1.0) if mild_runs else (0.5, 10.0)
        self._own, self._shared = self._vectors.of(start)
        self._checks = np.diff(tapes.run_checks)
        self._sources = range(len(self._own))

    def iterates(self) -> Iterator[Iterate]:
        """Ever better fits, until no step helps."""
        folded = self._vectors.folded(self._own, self._shared)
        squares, damping = self._squares(folded), np.full(len(self._sources), 1e-3)
        while True:
            usual = np.quantile(squares, self._floor_quantile, axis=1, keepdims=True)
            floor = self._floor_factor * usual + SMALLEST_SQUARED_ERROR
            cost = np.log(squares + floor).mean(axis=(1, 2))
            matrix, gradient = self._normal_equations(folded, 1 / (squares + floor))
            own, shared, improved = self._own, self._shared, np.zeros(len(cost), dtype=bool)
            for _ in range(TRIES):
                own_step, shared_step = _arrow_solve(matrix, gradient, own.shape[1], damping)
                trial = own - torch.tensor(own_step), shared - torch.tensor(shared_step)
                trial_squares = self._squares(self._vectors.folded(*trial))
                gain = cost - np.log(trial_squares + floor).mean(axis=(1, 2))
                # Without a shared network the sources are separate fits, each with its own damping.
                better = ((gain.mean() if len(shared) else gain) > 0) & ~improved
                self._own = torch.where(torch.tensor(better)[:, None], trial[0], self._own)
                self._shared = trial[1] if better.any() else self._shared
                squares[better], improved = trial_squares[better], improved | better
                damping = np.clip(
                    damping * np.where(better, 0.2, np.where(improved, 1, 6)), 1e-13, 1e6
                )
                if improved.mean() > 0.5:
                    break
            folded = self._vectors.folded(self._own, self._shared)
            typical = np.exp(np.log(squares.sum(axis=2) + SMALLEST_SQUARED_ERROR).mean() / 2)
            yield Iterate(self._vectors.weights(self._own, self._shared), float(typical))
            if not improved.any():
                return

    def _play(self, source: int, parameters: Reals, with_slopes: bool) -> tuple[Reals, Reals]:
        checks = self._tapes.run_checks[-1]
        errors, slopes = np.zeros((checks, 2)), np.zeros((checks * with_slopes, 2, len(parameters)))
        impedance, hidden, output = self._vectors.unpacked(parameters)
        play(self._tapes, source, complex(*impedance), hidden, output, errors, slopes)
        return errors, slopes

    def _squares(self, folded: Reals) -> Reals:
        """(source, run, 2) mean squared errors; huge where a run blew up."""

        def of_source(source: int) -> Reals:
            errors = np.nan_to_num(self._play(source, folded[source], False)[0], nan=1e50)
            sums = np.add.reduceat(errors.clip(-1e50, 1e50) ** 2, self._tapes.run_checks[:-1])
            return np.asarray(sums / self._checks[:, None])

        return np.array(on_all_cores(of_source, self._sources))

    def _normal_equations(self, folded: Reals, run_weights: Reals) -> tuple[Reals, Reals]:
        """Each source's share of J^T J and J^T r, over its own and the shared parameters."""
        folding = self._vectors.folding_slopes(self._own, self._shared)

        def of_source(source: int) -> tuple[Reals, Reals]:
            errors, slopes = self._play(source, folded[source], True)
            scale = np.repeat(np.sqrt(run_weights[source] / self._checks[:, None]), self._checks, 0)
            slopes *= scale[..., None]
            rows, chain = slopes.reshape(errors.size, -1), folding[source]
            return chain.T @ (rows.T @ rows) @ chain, chain.T @ (rows.T @ (errors * scale).ravel())

        matrices, gradients = zip(*on_all_cores(of_source, self._sources), strict=True)
        return np.array(matrices), np.array(gradients)


def _arrow_solve(matrix: Reals, gradient: Reals, own: int, damping: Reals) -> tuple[Reals, Reals]:
    """Eliminates each source's own block, so the work grows only linearly with the sources."""

    def damped(blocks: Reals, by: Reals) -> Reals:
        diagonal = np.einsum("...ii->...i", blocks)
        # A parameter that has no effect yet gets a little of the others' damping, and stays put.
        extra = by[..., None] * (diagonal + 1e-9 * diagonal.sum(axis=-1, keepdims=True)) + 1e-30
        return np.asarray(blocks + extra[..., None] * np.eye(blocks.shape[-1]))

    coupling = matrix[:, :own, own:]
    right = np.concatenate([gradient[:, :own, None], coupling], axis=2)
    solved = np.linalg.solve(damped(matrix[:, :own, :own], damping), right)
    eliminated = (coupling.mT @ solved).sum(axis=0)
    shared = np.linalg.solve(
        damped(matrix[:, own:, own:].sum(axis=0), damping.max()) - eliminated[:, 1:],
        gradient[:, own:].sum(axis=0) - eliminated[:, 0],
    )
    return solved[:, :, 0] - solved[:, :, 1:] @ shared, shared
