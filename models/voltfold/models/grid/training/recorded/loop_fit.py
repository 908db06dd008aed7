"""Fits all sources together, in closed loop, by Levenberg-Marquardt.

The cost is the squared error of the terminal voltages. Errors are divided by how far the recorded
voltages swing, and the turn that all buses share by how far that drifts, so both count.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg

from voltfold.grid_cases.arrays import Reals, from_parts
from voltfold.grid_cases.devices import DE, DV, MEASURED_SIGNALS
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.device_law import DeviceLaw
from voltfold.models.grid.surrogate.local_weights import Weights
from voltfold.models.grid.training.recorded.loop import SINGLE, Path, miss_slopes, run_loop
from voltfold.models.grid.training.recorded.loop_tapes import Coupling, LoopTape, couple
from voltfold.models.grid.training.recorded.modes import mode_penalties
from voltfold.models.grid.training.stages import Iterate
from voltfold.models.grid.training.vectors import IMPEDANCE_PARAMETERS, Vectors
from voltfold.models.threads import core_count, on_all_cores

TRIES, CORRECTIONS = 10, 3
FIRST_DAMPING, SMALLEST_DAMPING = 1.0, 1e-6
TYPICAL_PER_S, TYPICAL_IMPEDANCE_STEP_PU = 3.0, 0.01


class _Point(NamedTuple):
    own: Reals  # (source, parameter)
    law: DeviceLaw
    couplings: list[Coupling]
    paths: list[Path]
    residuals: Reals
    modes: tuple[Reals, Reals]  # as from `mode_penalties`
    cost: float  # with the penalties on the modes; infinite if a run blew up


class LoopFit:
    def __init__(
        self, grid: Grid, tapes: Sequence[LoopTape], start: Weights, directions: Reals
    ) -> None:
        """`directions` is (own parameter, direction): the moves allowed to each source."""
        self._directions = directions
        self._grid, self._tapes, self._vectors = grid, tapes, Vectors(start)
        own, self._shared = self._vectors.of(start)
        self._runs, self._weighting = range(len(tapes)), _weighting(tapes, bool(grid.slacks))
        self._point = self._evaluate(own.numpy(), None)

    def signal_sizes(self) -> Reals:
        """(source, signal) how far each swings in these runs."""
        recorded = np.concatenate([tape.inputs[:, 0] for tape in self._tapes])
        modelled = np.concatenate([path.features[:, 0] for path in self._point.paths])
        signals = np.concatenate([recorded, modelled[..., DE : self._point.law.signals]], axis=-1)
        sizes = np.quantile(np.abs(np.nan_to_num(signals)), 0.99, axis=0)
        sizes[:, DE:] = sizes[:, DE:].clip(sizes[:, [DV]], 1e3)  # some may not have moved yet
        return np.asarray(sizes.clip(min=1e-5))

    def iterates(self) -> Iterator[Iterate]:
        """Ever better fits, until no step helps."""
        damping, improved = FIRST_DAMPING, True
        while improved:
            point, improved = self._point, False
            if np.isfinite(point.cost):
                own = torch.tensor(point.own)
                folding = self._vectors.folding_slopes(own, self._shared) @ self._directions
                jacobian, matrix, gradient = self._normal_equations(point, folding)
                metric = point.cost * self._metric(folding)
                by_move = self._vectors.rest_slopes(own, self._shared) @ self._directions
                for _ in range(TRIES):
                    trial = self._step(jacobian, matrix + damping * metric, gradient, by_move)
                    if improved := trial.cost < point.cost:
                        self._point, damping = trial, max(damping / 3, SMALLEST_DAMPING)
                        break
                    damping *= 4
                del jacobian
            weights = self._vectors.weights(torch.tensor(self._point.own), self._shared)
            yield Iterate(weights, self._point.cost**0.5)

    def _metric(self, folding: Reals) -> Reals:
        """A step has length 1 if it changes a rate by about as much as its state swings.

        Damping by the data's own sensitivity would let what they hardly show wander furthest.
        """
        sizes, (sources, units, _) = self.signal_sizes(), self._point.law.hidden_weights.shape
        inputs = np.c_[sizes, np.ones(sources)]
        features = np.c_[inputs, np.ones((sources, units))]
        rates = TYPICAL_PER_S * np.c_[sizes[:, [DE, DE]], sizes[:, MEASURED_SIGNALS:]]
        per_unit = np.c_[
            np.full((sources, IMPEDANCE_PARAMETERS), 1 / TYPICAL_IMPEDANCE_STEP_PU),
            np.tile(inputs, units),
            (features[:, None] / rates[:, :, None]).reshape(sources, -1),
        ]
        scaled = per_unit[:, :, None] * folding
        blocks = linalg.block_diag(*(scaled.mT @ scaled))
        return np.asarray(blocks + 1e-6 * np.eye(len(blocks)))

    def _step(self, jacobian: Reals, damped: Reals, gradient: Reals, by_move: Reals) -> _Point:
        """The straight step, then corrections for what it ran into.

        The cost has long curved valleys, which plain steps follow only very slowly, and a mode has
        no penalty to warn of it until a step has pushed it too far.
        """
        point = trial = self._point
        best, step, bend = point, np.zeros_like(gradient), np.zeros_like(gradient)
        for _ in range(1 + CORRECTIONS):
            penalties, by_slope = trial.modes
            rows = np.einsum("msrj,srjp->msp", by_slope, by_move).reshape(-1, len(step))
            damped, gradient = damped + rows.T @ rows, gradient + (penalties - rows @ step) @ rows
            try:
                step = -linalg.cho_solve(linalg.cho_factor(damped), gradient + bend)
            except linalg.LinAlgError:
                break
            moves = step.reshape(len(point.own), -1) @ self._directions.T
            trial = self._evaluate(point.own + moves, point)
            if trial.cost < best.cost:
                best = trial
            elif best is not point or not np.isfinite(trial.cost):
                break
            surprise = trial.residuals - point.residuals - jacobian @ step.astype(SINGLE)
            if surprise @ surprise < 1e3 * point.cost:
                bend = surprise.astype(SINGLE) @ jacobian
        return best

    def _evaluate(self, own: Reals, last: _Point | None) -> _Point:
        grid = self._grid
        parts, hidden, output = self._vectors.unpacked(
            self._vectors.folded(torch.tensor(own), self._shared)
        )
        impedance = from_parts(*parts.T)
        law = DeviceLaw(impedance / grid.ratings_pu, hidden, output)
        at_rest = np.c_[np.zeros(len(own)), np.angle(grid.emf_pu(law.impedance_pu))].ravel()

        unmoved = last is not None and (last.law.impedance_pu == law.impedance_pu).all()
        known = last.couplings if last and unmoved else None

        def of_run(run: int) -> tuple[Coupling, Path, Reals]:
            tape = self._tapes[run]
            coupling = known[run] if known else couple(grid, tape, impedance)
            path, ends = run_loop(at_rest, tape, coupling, hidden, output), tape.check_steps[:, -1]
            with np.errstate(all="ignore"):
                at_terminals = coupling.terminals[ends] @ path.misses[ends, :, None]
                errors = self._weighting[run] @ at_terminals
            return coupling, path, errors.ravel()

        couplings, paths, errors = zip(*on_all_cores(of_run, self._runs), strict=True)
        residuals, modes, cost = np.concatenate(errors), (np.zeros(0), np.zeros(0)), np.inf
        if np.abs(residuals).max() < 1e6:
            modes = mode_penalties(grid, law)
            cost = float(residuals @ residuals + modes[0] @ modes[0])
        return _Point(own, law, list(couplings), list(paths), residuals, modes, cost)

    def _normal_equations(self, point: _Point, folding: Reals) -> tuple[Reals, Reals, Reals]:
        """The data's Jacobian in single precision, J^T J and J^T r."""
        own, law = point.own, point.law
        size = len(own) * folding.shape[2]
        edges = np.cumsum([0, *(weights[..., 0].size for weights in self._weighting)])
        jacobian = np.empty((edges[-1], size), dtype=SINGLE)

        def of_runs(runs: range) -> tuple[Reals, Reals]:
            matrix, gradient = np.zeros((size,) * 2), np.zeros(size)
            for run in runs:
                tape, coupling = self._tapes[run], point.couplings[run]
                slopes = miss_slopes(
                    tape, coupling, law.hidden_weights, law.output_weights, point.paths[run]
                )
                outputs = self._weighting[run] @ coupling.terminals[tape.check_steps[:, -1]]
                slopes = (outputs.astype(SINGLE)[:, None] @ slopes).swapaxes(0, 1)
                slopes = slopes.reshape(len(own), -1, folding.shape[1])
                rows = np.concatenate(slopes @ folding.astype(SINGLE), axis=1, dtype=float)
                jacobian[edges[run] : edges[run + 1]] = rows
                matrix += rows.T @ rows
                gradient += point.residuals[edges[run] : edges[run + 1]] @ rows
            return matrix, gradient

        shares = [self._runs[k :: core_count()] for k in range(core_count())]
        matrices, gradients = zip(*on_all_cores(of_runs, shares), strict=True)
        return jacobian, np.sum(matrices, axis=0), np.sum(gradients, axis=0)


def _weighting(tapes: Sequence[LoopTape], anchored: bool) -> list[Reals]:
    """For each run, (check, 2 source, 2 source): from the terminals' errors to residuals."""
    averages, swings, drifts = [], [], []
    for tape in tapes:
        ends = tape.check_steps[:, -1]
        readable = tape.readable[ends]
        turning = readable & (not anchored)  # beside an infinite bus, no turn is shared
        angles = np.stack([np.zeros_like(turning), turning], axis=-1).reshape(len(ends), -1, 1)
        averages.append(angles * angles.mT / angles.sum(axis=1, keepdims=True).clip(min=1))
        moved = np.stack([x[ends, 2] - x[0, 0] for x in (tape.vm, tape.angle)], axis=-1)
        moved = (moved * readable[..., None]).reshape(len(ends), -1, 1)
        swings.append(tape.check_s @ ((moved - averages[-1] @ moved) ** 2).sum(axis=(1, 2)))
        drifts.append(tape.check_s @ (moved**2).sum(axis=(1, 2)))
    swing, drift = yardsticks(np.array(swings), np.array(drifts))
    identity = np.eye(averages[0].shape[1])
    return [
        np.sqrt(tape.check_s)[:, None, None]
        * ((identity - average) / swing[run] ** 0.5 + average / drift[run] ** 0.5)
        for run, (tape, average) in enumerate(zip(tapes, averages, strict=True))
    ]


def yardsticks(swings: Reals, drifts: Reals) -> tuple[Reals, Reals]:
    """What each run's squared errors are divided by, given how far (squared) the runs move.

    A run is measured by its own size; a quiet one, which is mostly noise, by the usual size.
    """
    drift = len(drifts) * (drifts + np.median(drifts) + 1e-20)
    return len(swings) * (swings + np.mean(swings)) + 1e-4 * drift, drift
