"""Seeded, noisy windows of runs whose parameters are drawn anew for each source in each run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, Window, sample_times
from voltfold.models.grid.estimation.window import STEP_S
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE
from voltfold.models.grid.simulation.rollouts import ScenarioUnits, plan_rollouts
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import slips_poles
from voltfold.models.grid.surrogate.tuning import Tuning
from voltfold.models.grid.training.run_counts import batches
from voltfold.models.progress import NO_PROGRESS, Progress

USUAL_NOISE_PU, NOISE_FACTORS = 1e-4, (1, 1, 0.1, 1, 3)
MACHINES_S, INVERTERS_S = 5.0, 2.0  # a window's length: a governor takes seconds to show
LATE_EVERY, LATE_S = 7, 1.0  # a user's window may begin in the middle of a swing

Family = Callable[[Sampler, int], list[Scenario]]


class Trial(NamedTuple):
    """A window with its answers. A learner is shown the multiples of synthetic ones alone."""

    window: Window
    multiples: Reals  # (source, name) of the model's own values
    scenario: Scenario
    time_s: Reals  # of the whole run, which may go on after the window
    voltages: Complexes  # (time, bus) with no noise


class Plant(NamedTuple):
    """What stands for the real grid."""

    tuning: Tuning
    fits: Reals  # (fit, parameter) of its units, which take turns

    @classmethod
    def frozen(cls, model: Surrogate) -> Self:
        return cls(model.tuning, model.units.parameters[None])

    @classmethod
    def behind(cls, model: Surrogate, *, from_recordings: bool) -> Self:
        """The simulator that the model learned from, if that has the same parameters. Otherwise
        the model's ensemble, whose members differ from it about as the real units do."""
        ours = model.tuning
        if not from_recordings and not (model.encoder and model.encoder.card.stored):
            stated = Tuning(model.grid, model.grid.units)
            if (
                set(ours.names) <= set(stated.names)
                and stated.has[:, columns(stated, ours)][ours.has].all()
            ):
                return cls(stated, stated.units.parameters[None])
        return cls(ours, model.ensemble) if len(model.ensemble) else cls.frozen(model)

    def parameters(self, ours: Tuning, multiples: Reals) -> Reals:
        """From (run, source, name) of the model to (run, parameter)."""
        own = np.ones((len(multiples), *self.tuning.values.shape))
        own[..., columns(self.tuning, ours)] = np.where(ours.has, multiples, 1)
        factors = self.tuning.factors(own[:, self.tuning.units.source])
        return np.asarray(self.fits[np.arange(len(own)) % len(self.fits)] * factors)


def columns(theirs: Tuning, ours: Tuning) -> list[int]:
    return [theirs.names.index(name) for name in ours.names]


def window_s(tuning: Tuning) -> float:
    return MACHINES_S if "inertia_s" in tuning.names else INVERTERS_S


def swings(sampler: Sampler, count: int, size: float = 0.5) -> list[Scenario]:
    return [Scenario(voltages) for voltages in sampler.starts(count, size)]


def turned_starts(sampler: Sampler, count: int, up_to_degree: float = 20.0) -> list[Scenario]:
    """For sources that hold their buses. Above a few degrees they swing further than `swings`."""
    grid = sampler.grid
    starts = np.tile(grid.operating_point, (count, 1))
    turn_degree = sampler.rng.uniform(-up_to_degree, up_to_degree, (count, len(grid.sources)))
    starts[:, grid.source_rows] *= np.exp(1j * np.radians(turn_degree))
    return [Scenario(voltages) for voltages in starts]


def disturbances(sampler: Sampler, count: int) -> list[Scenario]:
    """What a recorder catches: faults, trips and steps of load, from rest."""

    def events(kind: int) -> tuple[Event, ...]:
        at_s = sampler.time_s(0.1, 0.5) + STEP_S / 4
        if kind < 2:
            return sampler.cleared_by_trip(sampler.fault(at_s))
        if kind == 2 and len(sampler.grid.sources) > 2:
            return (sampler.source_trip(at_s),)
        return (kind == 3 and sampler.switching(at_s)) or (sampler.load_step(at_s),)

    return [Scenario(events=events(k % 5)) for k in range(count)]


def usual_mix(sampler: Sampler, count: int) -> list[Scenario]:
    if sampler.grid.units.source_impedance_pu.any():
        return disturbances(sampler, count)
    third = count // 3
    mix = swings(sampler, count - 2 * third) + turned_starts(sampler, third)
    mix += disturbances(sampler, third)
    return [mix[k] for k in sampler.rng.permutation(count)]


def drawn_multiples(bounds: Reals, count: int, rng: np.random.Generator) -> Reals:
    """Uniform in the logarithm, or the fast end, where an estimate is hardest, would be rare."""
    low, high = np.log(bounds).transpose(2, 0, 1)
    return np.exp(rng.uniform(low, high, (count, *low.shape)))


def draw_trials(
    plant: Plant,
    ours: Tuning,
    bounds: Reals,
    count: int,
    seed: tuple[int, ...],
    noises_pu: Sequence[float],
    *,
    family: Family | None = None,
    future_s: float = 0.0,
    progress: Progress = NO_PROGRESS,
) -> Iterator[Trial]:
    """Those that end in synchronism. By default a `usual_mix`, of which some begin late."""
    grid, sampler = ours.grid, Sampler(ours.grid, seed)
    scenarios, late_s = (family or usual_mix)(sampler, count), 0 if family else LATE_S
    multiples, noise_pu = drawn_multiples(bounds, count, sampler.rng), cycle(noises_pu)
    parameters = plant.parameters(ours, multiples)
    engine = CompiledEngine(grid, plant.tuning.units, FINE_TOLERANCE)
    time_s = sample_times(late_s + window_s(ours) + future_s, STEP_S)
    for batch in batches(grid, count, len(time_s)):
        devices = ScenarioUnits(parameters[batch])
        runs = plan_rollouts(
            engine, scenarios[batch], time_s, devices=devices, monitors_swing=True
        ).run()
        is_sound = np.isfinite(runs.voltages[:, -1, 0]) & ~slips_poles(runs)
        for k in (batch.start + np.flatnonzero(is_sound)).tolist():
            progress.report(k / count, "simulating and reading windows")
            first = round(late_s / STEP_S) * (k % LATE_EVERY == LATE_EVERY - 1)
            own, voltages = (
                slice(first, first + round(window_s(ours) / STEP_S) + 1),
                runs.voltages[k - batch.start],
            )
            noisy = with_noise(voltages[own], next(noise_pu), sampler.rng)
            window = Window(time_s[own], noisy, events=scenarios[k].events)
            yield Trial(window, multiples[k], scenarios[k], time_s, voltages)


def with_noise(voltages: Complexes, noise_pu: float, rng: np.random.Generator) -> Complexes:
    re, im = noise_pu * rng.standard_normal((2, *voltages.shape))
    return np.asarray(voltages + re + 1j * im)


def with_multiples(tuning: Tuning, scenario: Scenario, multiples: Reals) -> Scenario:
    return replace(scenario, parameters=tuning.by_bus(multiples * tuning.values))


def default_runs(grid: Grid) -> int:
    return int(np.clip(4000 // len(grid.sources), 20, 1000))
