"""Holds an engine on a GPU against the compiled engine on the CPU: is it right, and is it fast?"""

from time import perf_counter

import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.engine import Batch, Engine
from voltfold.models.grid.simulation.rollouts import plan_rollouts
from voltfold.models.grid.simulation.traces import HIGHEST, LOWEST
from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.threads import core_count

ROUNDS = 5  # of seven scenarios: more than one warp, and not a whole number of them
TIME_S = sample_times(0.8, 0.02)  # more than one window of samples
# Of a voltage. The cuda engine takes the same steps as the CPU, and the torch engine others.
ALLOWED_PU: dict[EngineName, float] = {"cuda": 1e-6, "torch": 1e-4}
SIGNAL_FACTOR = 50  # powers and speeds are that much more sensitive
LARGEST_RESIDUAL_PU = 1e-9
TIMED_BATCHES = 64, 128, 256, 512, 1024, 2048, 4096, 8192
TIMED_PER_CORE = 64  # scenarios, from which the CPU's time is in proportion to the batch
CLEARLY_FASTER = 1.25  # more than timings vary by


def disagreement(model: Surrogate, engine: EngineName, device: str) -> str | None:
    """What differs, if anything does. The model is to be bus-local and stable."""
    scenarios = _scenarios(model.grid)
    cpu = model.fine.roll_out(scenarios, TIME_S, engine="compiled", unit_outputs=True)
    ours = model.fine.roll_out(scenarios, TIME_S, engine=engine, device=device, unit_outputs=True)
    for got, wanted in zip(ours.outcomes, cpu.outcomes, strict=True):
        if got.status != wanted.status:
            return f"a scenario ends as {got.status} instead of {wanted.status}"
    allowed = ALLOWED_PU[engine]
    compared = {
        "voltages": (ours.voltages, cpu.voltages, allowed),
        "unit outputs": (ours.traces.units, cpu.traces.units, allowed * SIGNAL_FACTOR),
    }
    if engine == "cuda":  # they are taken at the ends of steps
        ranges = [run.traces.ranges[..., [LOWEST, HIGHEST]] for run in (ours, cpu)]
        compared["signal ranges"] = ranges[0], ranges[1], allowed * SIGNAL_FACTOR
    for name, (values, expected, limit) in compared.items():
        if (np.isnan(values) != np.isnan(expected)).any():
            return f"the {name} are missing in other places"
        if (difference := np.nanmax(np.abs(values - expected))) > limit:
            return f"the {name} differ by {difference:.1e}, where {limit:.0e} is allowed"
    if not (residual_pu := ours.traces.max_residual_pu.max()) <= LARGEST_RESIDUAL_PU:
        return f"the residual is {residual_pu:.1e} pu"
    return None


def break_even_batch(cpu: Engine, gpu: Engine) -> int | None:
    """The fewest scenarios at once that the GPU runs clearly faster than all cores, if any.

    A GPU gives each scenario one slow thread, so it takes about as long for few as for many. Both
    times grow alike with the grid and the horizon, which makes the count hold for other models.
    """
    scenarios = _scenarios(cpu.grid)
    batch = plan_rollouts(cpu, scenarios, TIME_S).batch

    def of_size(count: int) -> Batch:
        return batch.part([k % len(scenarios) for k in range(count)])

    count = TIMED_PER_CORE * core_count()
    to_beat_s = _best_time_s(cpu, of_size(count)) / count / CLEARLY_FASTER
    gpu_s = 0.0
    for count in TIMED_BATCHES:
        if gpu_s < count * to_beat_s:  # else even a smaller batch took too long
            gpu_s = _best_time_s(gpu, of_size(count))
            if gpu_s < count * to_beat_s:
                return count
    return None


def _best_time_s(engine: Engine, batch: Batch) -> float:
    """Of three runs, as the first may compile and allocate. It includes the copy to the host."""
    times_s = []
    for _ in range(3):
        began_s = perf_counter()
        engine.run(batch)
        times_s.append(perf_counter() - began_s)
    return min(times_s)


def _scenarios(grid: Grid) -> list[Scenario]:
    sampler, scenarios = Sampler(grid, 0), []
    for start in sampler.starts(ROUNDS):
        times_s = [sampler.time_s(0, 0.5) for _ in range(5)]
        stories = [
            (),
            sampler.cleared_by_trip(sampler.fault(times_s[0])),
            sampler.switching(times_s[1], count=2),
            (sampler.load_step(times_s[2]),),
            (sampler.setpoint_step(times_s[3]),),
            (sampler.source_trip(times_s[4]),),
        ]
        scenarios += [Scenario(start), *(Scenario(events=events) for events in stories)]
    return scenarios
