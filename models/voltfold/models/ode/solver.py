"""Samples the solutions of a batch of ODEs, by adaptive Dormand-Prince steps or by fixed RK4."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from voltfold.models.ode import dormand_prince as rk
from voltfold.models.ode.stepper import AdaptiveStepper
from voltfold.models.projection import StateFunction
from voltfold.models.threads import stop_if_abandoned

UNBOUNDED = 1e6  # times the start's largest number, or 1


class Solutions(NamedTuple):
    states: Tensor  # (batch, time, size); NaN after a stop
    unbounded: Tensor  # (batch,) it stopped as it grew without bound, not for want of steps
    steps: Tensor  # (batch,) rejected ones included


@torch.no_grad()
def solve(
    rates: StateFunction,
    start: Tensor,
    time_s: Tensor,
    *,
    tolerance: float,
    max_steps: int,
    restore: StateFunction = lambda u: u,
) -> Solutions:
    """`time_s` rises from 0. `restore` follows every step."""
    count, last = len(start), len(time_s) - 1
    states = start.new_full((count, last + 1, start.shape[1]), torch.nan)
    states[:, 0] = start
    running = start.isfinite().all(dim=1)
    unbounded, bound = torch.zeros_like(running), UNBOUNDED * start.abs().amax(dim=1).clamp(min=1)
    steps = torch.zeros(count, dtype=torch.int64, device=start.device)
    sampled = torch.zeros_like(steps)
    stepper = AdaptiveStepper(start, start, tolerance)
    stepper.restart(rates, start, running)
    while running.any():
        stop_if_abandoned()
        stepper.try_step(rates, restore, running, time_s[-1].expand(count))
        steps += running
        unbounded |= running & (stepper.amplitude > bound)
        running &= ~unbounded
        while True:
            next_s = time_s[(sampled + 1).clamp(max=last)]
            due = running & (sampled < last) & (next_s <= stepper.time_s)
            if not due.any():
                break
            sampled += due
            states[due, sampled[due]] = stepper.state_at(next_s)[due]
        running &= (sampled < last) & (steps < max_steps) & (stepper.step_s >= rk.SMALLEST_STEP_S)
    return Solutions(states, unbounded, steps)


def runge_kutta(
    rate: Callable[[Tensor, Tensor], Tensor],
    start: Tensor,
    start_s: Tensor,
    sample_s: float,
    samples: int,
    steps_per_sample: int,
) -> Tensor:
    """Classical RK4: (row, sample, state...). The step is fixed, so that no row affects another."""
    h, y, time_s, states = sample_s / steps_per_sample, start, start_s, [start]
    for step in range(1, (samples - 1) * steps_per_sample + 1):
        middle_s, end_s = time_s + h / 2, start_s + step * h
        k1 = rate(time_s, y)
        k2 = rate(middle_s, y.add(k1, alpha=h / 2))
        k3 = rate(middle_s, y.add(k2, alpha=h / 2))
        k4 = rate(end_s, y.add(k3, alpha=h))
        y, time_s = y.add((k1 + k4).add(k2 + k3, alpha=2), alpha=h / 6), end_s
        if step % steps_per_sample == 0:
            states.append(y)
    return torch.stack(states, dim=1)
