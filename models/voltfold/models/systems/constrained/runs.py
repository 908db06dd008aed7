"""Seeded runs of a system's true dynamics."""

import torch
from torch import Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.ode.solver import solve
from voltfold.models.seeds import generator
from voltfold.models.systems.constrained.system import ConstrainedSystem

# First numbers of the seeds, which keep the sets apart whatever seed a user picks.
TRAINING, VALIDATION, TEST = range(3)
TOLERANCE = 1e-7
STEPS_PER_SAMPLE = 100
LARGEST_OFFSET = 1e-3  # from the constraints, as a share of a run's largest number


def draw_starts(system: ConstrainedSystem, count: int, *seed: int) -> Tensor:
    return system.sample_starts(count, generator(*seed))


def simulate(
    system: ConstrainedSystem, starts: Tensor, time_s: Tensor, tolerance: float = TOLERANCE
) -> Tensor:
    """(run, time, size). Nothing holds the runs to the constraints, so a wrong one shows."""
    max_steps = round(STEPS_PER_SAMPLE * (10 + float(time_s[-1]) / system.sample_s))
    runs = solve(system.rate, starts, time_s, tolerance=tolerance, max_steps=max_steps).states
    if not runs.isfinite().all():
        raise InputError(
            "system",
            "its own equations diverge, or are too stiff to simulate, with these settings; bring"
            " its constants nearer to their defaults.",
        )
    offset = system.projection(starts).offset(runs[:, -1]).abs().amax(dim=1)
    if (offset > LARGEST_OFFSET * runs.abs().amax(dim=(1, 2))).any():
        raise InputError(
            "system",
            f"its own equations leave its constraints by {float(offset.max()):.3g}; the plugin's"
            " `rate` and `residual` must agree.",
        )
    return runs


def training_runs(system: ConstrainedSystem, count: int, seed: int) -> Tensor:
    """(run, time, size), one sample every `sample_s`."""
    samples = round(system.run_s / system.sample_s) + 1
    time_s = system.sample_s * torch.arange(samples, dtype=torch.float64)
    return simulate(system, draw_starts(system, count, TRAINING, seed), time_s)


def times_until(t_end_s: float, samples: int) -> Tensor:
    return torch.tensor(sample_times(t_end_s, t_end_s / samples))
