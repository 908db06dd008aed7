"""Seeded training runs from the simulator. A learner sees these and the network, no more."""

from collections.abc import Iterator

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.runs import Run, fingerprint
from voltfold.grid_cases.scenarios.events import Event, SetpointStep
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import digest
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.fitting.uncertainty import MEMBERS
from voltfold.models.grid.training.learning import TrainingData
from voltfold.models.grid.training.playback.data import playback_data
from voltfold.models.grid.training.run_counts import batches, training_runs
from voltfold.models.progress import NO_PROGRESS, Progress

# First numbers of the seeds, which keep the two sets apart whatever seed a user picks.
TRAINING, VALIDATION = 0, 2
RUN_S, RUN_SAMPLE_S, SPLINE_DEGREE = 3.0, 0.01, 5
TEST_STEP_SHARE = 0.8  # of a rating


def simulated_data(
    grid: Grid, settings: TrainingSettings, progress: Progress
) -> tuple[TrainingData, str]:
    """Also a digest of the runs."""
    sampler, count = Sampler(grid, (TRAINING, settings.seed)), settings.runs or training_runs(grid)
    tests = step_tests(grid)[: count // 5] if settings.events else []
    scenarios = mixed_scenarios(sampler, count - len(tests), RUN_S, events=settings.events) + tests
    fingerprints: list[str] = []

    def runs() -> Iterator[tuple[Run, bool]]:
        for run in simulated_runs(grid, scenarios, sample_times(RUN_S, RUN_SAMPLE_S), progress):
            fingerprints.append(fingerprint(run))
            yield run, scenarios[int(run.name)].voltages is None

    sources = playback_data(grid, runs(), SPLINE_DEGREE)
    folds = np.arange(len(fingerprints)) % MEMBERS
    return TrainingData(sources, folds), digest("".join(fingerprints).encode())


def simulate(grid: Grid, scenarios: list[Scenario], time_s: Reals) -> Complexes:
    """(scenario, time, bus); NaN after a stop."""
    return roll_out(CompiledEngine.simulator(grid), scenarios, time_s).voltages


def simulated_runs(
    grid: Grid, scenarios: list[Scenario], time_s: Reals, progress: Progress = NO_PROGRESS
) -> Iterator[Run]:
    """Each as far as it got. They are simulated as they are asked for, a batch at a time."""
    progress.report(0, "starting the simulator (the first time, it compiles for a minute)")
    for batch in batches(grid, len(scenarios), len(time_s)):
        for index, voltages in enumerate(simulate(grid, scenarios[batch], time_s), batch.start):
            progress.report(index / len(scenarios), "simulating training runs")
            if (count := np.isfinite(voltages[:, 0]).sum()) > 1:
                yield Run(str(index), time_s[:count], voltages[:count], scenarios[index].events)


def step_tests(grid: Grid) -> list[Scenario]:
    """Each source's set point far up and far down, the largest source first: only that shows the
    limits of a turbine."""
    return [
        Scenario(events=(SetpointStep(at_s=0.1, bus=source.bus, dp_mw=share * mva),))
        for source in sorted(grid.sources, key=lambda source: -source.rating_pu)
        for mva in [source.rating_pu * grid.base_mva]
        for share in (TEST_STEP_SHARE, -TEST_STEP_SHARE)
    ]


def perturbed_starts(sampler: Sampler, count: int) -> list[Scenario]:
    return (
        [Scenario(voltages) for voltages in sampler.starts(count)] if sampler.grid.sources else []
    )


def mixed_scenarios(
    sampler: Sampler, count: int, t_end_s: float, *, events: bool, size: float = 1.3
) -> list[Scenario]:
    """Starts from mild to half as large again as usual, and steps, trips and faults of `size`.

    No branch is ever switched, so every outage is one that the model has not seen.
    """
    sizes = (0.3, 1.0, 1.5)
    starts = np.concatenate([sampler.starts(-(-count // len(sizes)), each) for each in sizes])
    scenarios = []
    for index, voltages in enumerate(sampler.rng.permutation(starts)[:count]):
        chosen = _events(sampler, index, t_end_s, size) if events else ()
        scenarios.append(Scenario(None if chosen and index % 2 else voltages, events=chosen))
    return scenarios


def _events(sampler: Sampler, index: int, t_end_s: float, size: float) -> tuple[Event, ...]:
    early_s, late_s = (sampler.time_s(a * t_end_s, (a + 0.2) * t_end_s) for a in (0.05, 0.4))
    sources = len(sampler.grid.sources)
    match index % 5:
        case 0:
            return ()
        case 1:
            near = int(sampler.rng.integers(sources))
            return sampler.fault(early_s, size, near), sampler.load_step(late_s, size)
        case 2:
            return sampler.load_step(early_s, size), sampler.fault(late_s, size)
        case 3:
            return sampler.setpoint_step(early_s, size), sampler.fault(late_s, size)
        case _:
            return sampler.load_step(early_s, size), sampler.source_trip(late_s)
