"""Adaptive integration in torch with a time and a step size for each member of the batch.

torchdiffeq shares one step size across a batch, and aborts the batch when one member diverges, so
its results depend on who else is in the batch. These do not. A step never reads a tensor on the
host, so a GPU is not kept waiting.
"""

import torch
from torch import Tensor

from voltfold.models.ode import dormand_prince as rk
from voltfold.models.projection import StateFunction


class AdaptiveStepper:
    """States are (batch, n); times and masks are (batch,)."""

    def __init__(self, start: Tensor, equilibrium: Tensor, tolerance: float) -> None:
        self.state, self._equilibrium, self._tolerance = start, equilibrium, tolerance
        zeros = start.new_zeros(len(start))
        self.time_s = self.step_s = self.amplitude = self._last_start_s = self._last_step_s = zeros
        self._slope = torch.zeros_like(start)
        self._interpolant = start.new_zeros(5, *start.shape)
        self._stage_weights, self._error_weights, self._dense_output_weights = (
            start.new_tensor(weights)
            for weights in (rk.STAGE_WEIGHTS, rk.ERROR_WEIGHTS, rk.DENSE_OUTPUT_WEIGHTS)
        )

    def restart(self, rates: StateFunction, state: Tensor, members: Tensor) -> None:
        """Goes on from another state or with other rates, as at the start or after an event."""
        self.state = torch.where(members[:, None], state, self.state)
        self.step_s = torch.where(members, rk.FIRST_STEP_S, self.step_s)
        slopes = rates(self.state).expand(len(rk.NODES), -1, -1)
        self._accept(members, self.state, slopes, torch.zeros_like(self.step_s))

    def try_step(
        self, rates: StateFunction, restore: StateFunction, members: Tensor, limit_s: Tensor
    ) -> Tensor:
        """One step in these members, to `limit_s` at most. Returns where it was accepted.

        Where `restore` fails it returns NaN, and the step is rejected like one that is too long.
        """
        reaches_limit = limit_s - self.time_s < self.step_s * 1.05
        step_s = torch.where(reaches_limit, limit_s - self.time_s, self.step_s) * members
        slopes = [self._slope]
        for stage in range(1, len(rk.NODES)):
            slope = torch.tensordot(self._stage_weights[stage, :stage], torch.stack(slopes), dims=1)
            trial = self.state + step_s[:, None] * slope
            slopes.append(rates(trial))
        stacked = torch.stack(slopes)
        error = torch.tensordot(self._error_weights, stacked, dims=1).abs().amax(dim=1) * step_s
        size = self._distance_from_equilibrium(trial).clamp(max=rk.LARGEST_AMPLITUDE)
        error = error / (self._tolerance * size).clamp(min=rk.SMALLEST_ERROR)
        restored = restore(trial)
        error = torch.where(restored.isfinite().all(dim=1), error, torch.nan).nan_to_num(1e9)
        error = error.detach()  # a gradient is of the solution, and not of the choice of steps
        factor = (rk.SAFETY * error**-0.2).clamp(rk.MOST_SHRINK, rk.MOST_GROWTH)
        accepted: Tensor = members & (error < 1)
        self.step_s = torch.where(members, step_s * factor, self.step_s)
        self.step_s = torch.where(accepted & reaches_limit, rk.FIRST_STEP_S, self.step_s)
        end_s = torch.where(reaches_limit, limit_s, self.time_s + step_s)
        self._accept(accepted, restored, stacked, step_s)
        self.time_s = torch.where(accepted, end_s, self.time_s)
        return accepted

    def state_at(self, time_s: float | Tensor) -> Tensor:
        """Interpolated within each member's last accepted step."""
        length = torch.where(self._last_step_s > 0, self._last_step_s, torch.inf)
        s = ((time_s - self._last_start_s) / length).clamp(0, 1)[:, None]
        old, change, lead, lag, quartic = self._interpolant
        state: Tensor = old + s * (change + (1 - s) * (lead + s * (lag + (1 - s) * quartic)))
        return state

    def _distance_from_equilibrium(self, state: Tensor) -> Tensor:
        return torch.maximum(self.amplitude, (state - self._equilibrium).abs().amax(dim=1))

    def _accept(self, members: Tensor, state: Tensor, slopes: Tensor, step_s: Tensor) -> None:
        change, step, rows = state - self.state, step_s[:, None], members[:, None]
        lead = step * slopes[0] - change
        quartic = step * torch.tensordot(self._dense_output_weights, slopes, dims=1)
        interpolant = torch.stack(
            [self.state, change, lead, change - step * slopes[-1] - lead, quartic]
        )
        self._interpolant = torch.where(rows, interpolant, self._interpolant)
        self._last_start_s = torch.where(members, self.time_s, self._last_start_s)
        self._last_step_s = torch.where(members, step_s, self._last_step_s)
        self.amplitude = torch.where(
            members, self._distance_from_equilibrium(state), self.amplitude
        )
        self.state = torch.where(rows, state, self.state)
        self._slope = torch.where(rows, slopes[-1], self._slope)
