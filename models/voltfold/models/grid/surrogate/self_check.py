"""Holds an engine on a GPU against the compiled engine on the CPU, before anybody relies on it."""

import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.traces import HIGHEST, LOWEST
from voltfold.models.grid.surrogate.model import EngineName, Surrogate

ROUNDS = 5  # of seven scenarios: more than one warp, and not a whole number of them
TIME_S = sample_times(0.8, 0.02)  # more than one window of samples
# Of a voltage. The cuda engine takes the same steps as the CPU, and the torch engine others.
ALLOWED_PU: dict[EngineName, float] = {"cuda": 1e-6, "torch": 1e-4}
SIGNAL_FACTOR = 50  # powers and speeds are that much more sensitive
LARGEST_RESIDUAL_PU = 1e-9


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
