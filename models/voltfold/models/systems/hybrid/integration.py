"""Classical Runge-Kutta at a fixed step, with a start time for each row."""

from collections.abc import Callable

import torch
from torch import Tensor


def runge_kutta(
    rate: Callable[[Tensor, Tensor], Tensor],
    start: Tensor,
    start_s: Tensor,
    sample_s: float,
    samples: int,
    steps_per_sample: int,
) -> Tensor:
    """(row, sample, state...). The step is fixed, so that no row affects another."""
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
