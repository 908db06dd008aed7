"""Runs a learned field forward, and measures what came of it."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor

from voltfold.models.ode.neural import Method
from voltfold.models.ode.solver import Solutions, solve
from voltfold.models.projection import StateFunction
from voltfold.models.systems.constrained.network import LearnedRate

TOLERANCE = 1e-5  # times at most 0.1, so the paper's 1e-6
FEWEST_STEPS, STEPS_PER_SAMPLE = 500, 10
START_NEWTON_STEPS, OUTPUT_NEWTON_STEPS = 12, 2
ON_CONSTRAINTS = 1e-10  # a Newton step this short, relative to the state, has converged
ENTRIES_AT_ONCE = 2**22  # of Jacobians or activations


class Flow:
    """In float64, on the CPU. Runs are (batch, time, size)."""

    def __init__(self, network: LearnedRate, method: Method) -> None:
        self.system, self.method = network.system, method
        self.network = deepcopy(network).to("cpu", torch.float64).requires_grad_(False)

    def rates(self, start: Tensor) -> StateFunction:
        projection = self.system.projection(start)
        field, no_time = self.method.field(self.network, projection), start.new_zeros(())
        # Where a conserved quantity has no slope, as at the least energy, nothing can move.
        slopes = projection.jacobian_at(start).flatten(1)
        stuck = (slopes == 0).all(dim=1, keepdim=True) & (slopes.shape[1] > 0)
        return lambda u: torch.where(stuck, 0, field(no_time, u))

    def consistent(self, given: Tensor) -> Tensor:
        """The starts, moved onto the constraints; NaN where Newton's method finds no way."""
        start = self.restored(given, given, START_NEWTON_STEPS)
        return torch.where(self.on_constraints(start, given)[:, None], start, torch.nan)

    def restored(self, u: Tensor, start: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            u = u - self._offset(u, start)
        return u

    def on_constraints(self, u: Tensor, start: Tensor) -> Tensor:
        size = u.abs().amax(dim=1).clamp(min=1)
        return self._offset(u, start).abs().amax(dim=1) <= ON_CONSTRAINTS * size

    def run(self, start: Tensor, time_s: Tensor, *, restore: bool = True) -> Solutions:
        """A projected rate only preserves a residual, so a PNDE is also solved back onto the
        constraints after each step and at each output. Without `restore`, it is the paper's."""
        restoring, t_end_s = restore and self.method.name == "pnde", float(time_s[-1])
        steps_per_s = STEPS_PER_SAMPLE / self.system.sample_s + self.method.gamma
        solutions = solve(
            self.rates(start),
            start,
            time_s,
            tolerance=TOLERANCE,
            max_steps=FEWEST_STEPS + round(steps_per_s * t_end_s),
            restore=lambda u: self.restored(u, start, int(restoring)),
        )
        if not restoring:
            return solutions

        def solved(u: Tensor, first: Tensor) -> Tensor:
            u = self.restored(u, first, OUTPUT_NEWTON_STEPS)
            return torch.where(self.on_constraints(u, first)[:, None], u, torch.nan)

        states = self._at_each_sample(solved, solutions.states)
        stopped = states.isnan().any(dim=2, keepdim=True).cummax(dim=1).values
        return solutions._replace(states=states.masked_fill(stopped, torch.nan))

    def residuals(self, runs: Tensor) -> Tensor:
        """(batch, time, constraint)."""
        return self._at_each_sample(self.system.residual, runs)

    def defect(self, runs: Tensor) -> Tensor:
        """(batch,): the RMS error of the learned rate along a run, as a share of the true rate."""
        spread = self.network.rate_spread
        true = self._at_each_sample(lambda u, _: self.system.rate(u), runs) / spread
        ours = self._at_each_sample(lambda u, first: self.rates(first)(u), runs) / spread
        error, size = (values.flatten(1).norm(dim=1) for values in (ours - true, true))
        share: Tensor = error / size
        return torch.where(error == 0, 0, share).nan_to_num(torch.inf, torch.inf)

    def _offset(self, u: Tensor, start: Tensor) -> Tensor:
        """Zero for an exact state, even where the Jacobian is singular."""
        projection = self.system.projection(start)
        residual = projection.residual(u)
        move = projection.metric.cheapest_move(projection.jacobian_at(u), residual)
        return torch.where((residual == 0).all(dim=1, keepdim=True), 0, move)

    def _at_each_sample(self, of: Callable[[Tensor, Tensor], Tensor], runs: Tensor) -> Tensor:
        """`of` gets states and the starts of their runs, a bounded number at a time."""
        constraints = self.system.residual(runs[:1, 0], runs[:1, 0]).shape[1]
        entries = self.system.size * max(constraints, self.network.width)
        states, count = runs.flatten(0, 1), max(1, ENTRIES_AT_ONCE // entries)
        run_of = torch.arange(len(states)) // runs.shape[1]
        parts = zip(states.split(count), run_of.split(count), strict=True)
        values = torch.cat([of(u, runs[members, 0]) for u, members in parts])
        return values.reshape(*runs.shape[:2], values.shape[1])
