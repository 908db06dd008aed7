"""Seeded runs of a fleet whose parameters are drawn anew for each source in each run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voltfold.grid_cases.analysis.manifold import ambient_forcing, random_forces
from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario, Window, sample_times
from voltfold.models.grid.estimation.calculus import SAMPLES, STEP_S, WINDOW_S
from voltfold.models.grid.estimation.model import by_bus
from voltfold.models.grid.estimation.settings import NAMES, Ranges
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out

FORCING_TAU = 0.1
RUNS_AT_ONCE = 250
# A user's window may begin anywhere in a swing, so some training windows do too.
LATE_SHARE, LATEST_START_S = 0.3, 2.0
TRAINING_TIME_S = sample_times(WINDOW_S + LATEST_START_S, STEP_S)
FORECAST_S, FORECAST_STEP_S = 8.0, 0.1

Family = Callable[[Grid, int, np.random.Generator], list[Scenario]]


def draw_parameters(grid: Grid, ranges: Ranges, count: int, rng: np.random.Generator) -> Reals:
    """(run, source, parameter)."""
    low, high = np.array(list(dict(ranges).values())).T
    return rng.uniform(low, high, (count, len(grid.sources), len(NAMES)))


def with_parameters(grid: Grid, scenarios: Sequence[Scenario], values: Reals) -> list[Scenario]:
    runs = zip(scenarios, values, strict=True)
    return [replace(scenario, parameters=by_bus(grid, run)) for scenario, run in runs]


def forced_starts(grid: Grid, count: int, rng: np.random.Generator) -> list[Scenario]:
    starts = ambient_forcing(grid, random_forces(grid, count, rng), FORCING_TAU)
    return [Scenario(voltages) for voltages in starts]


def turned_starts(
    grid: Grid, count: int, rng: np.random.Generator, *, up_to_degree: float
) -> list[Scenario]:
    """With each source's angle moved. Above a few degrees they swing further than forced ones."""
    starts = np.tile(grid.operating_point, (count, 1))
    turn_degree = rng.uniform(-up_to_degree, up_to_degree, (count, len(grid.sources)))
    starts[:, grid.source_rows] *= np.exp(1j * np.radians(turn_degree))
    return [Scenario(voltages) for voltages in starts]


def with_noise(voltages: Complexes, noise_pu: float, rng: np.random.Generator) -> Complexes:
    re, im = noise_pu * rng.standard_normal((2, *voltages.shape))
    return np.asarray(voltages + re + 1j * im)


def cut_windows(voltages: Complexes, noise_pu: float, rng: np.random.Generator) -> Complexes:
    """One from each run at `TRAINING_TIME_S`."""
    runs, samples, _ = voltages.shape
    first = rng.integers(samples - SAMPLES + 1, size=runs) * (rng.random(runs) < LATE_SHARE)
    return with_noise(
        voltages[np.arange(runs)[:, None], first[:, None] + np.arange(SAMPLES)], noise_pu, rng
    )


def measured_windows(
    grid: Grid, ranges: Ranges, noise_pu: float, count: int, rng: np.random.Generator
) -> Complexes:
    """(run, sample, bus). Noisy voltages are all that leaves here, and all that a learner sees."""
    _, voltages = _simulate(grid, ranges, count, TRAINING_TIME_S, rng, forced_starts)
    return cut_windows(voltages, noise_pu, rng)


@dataclass(frozen=True, eq=False)
class Trials:
    """Windows with their answers, for scoring alone."""

    windows: list[Window]
    parameters: Reals  # (run, source, parameter)
    future_s: Reals  # from a window's end
    future: Complexes  # (run, time, bus)


def draw_trials(
    grid: Grid,
    ranges: Ranges,
    noise_pu: float,
    count: int,
    seed: tuple[int, ...],
    family: Family = forced_starts,
) -> Trials:
    rng, future_s = np.random.default_rng(seed), sample_times(FORECAST_S, FORECAST_STEP_S)
    window_s = sample_times(WINDOW_S, STEP_S)
    time_s = np.r_[window_s, WINDOW_S + future_s[1:]]
    values, voltages = _simulate(grid, ranges, count, time_s, rng, family)
    windows = [Window(window_s, v) for v in with_noise(voltages[:, :SAMPLES], noise_pu, rng)]
    return Trials(windows, values, future_s, voltages[:, SAMPLES - 1 :])


def _simulate(
    grid: Grid, ranges: Ranges, count: int, time_s: Reals, rng: np.random.Generator, family: Family
) -> tuple[Reals, Complexes]:
    """Of the runs that reach the end."""
    values = draw_parameters(grid, ranges, count, rng)
    scenarios = with_parameters(grid, family(grid, count, rng), values)
    voltages = roll_out(CompiledEngine.simulator(grid), scenarios, time_s).voltages
    finished = np.isfinite(voltages[:, -1, 0])
    return values[finished], voltages[finished]
