"""A study's metrics of a recorded run, as far as voltages give them."""

from functools import partial
from itertools import pairwise

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.metrics.samples import change_times
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.simulation.rollouts import Rollouts

# The others are read off the rotors, or off a model's modes, which no recording has.
OF_VOLTAGES = "vm_min_pu", "vm_max_pu", "recovery_s", "loading_percent"


def recorded_metrics(
    screener: Screener, scenario: Scenario, run: Run, ours: Rollouts
) -> dict[str, float]:
    """`ours` is the rollout of the run's `scenario`, at its frames."""
    if not run.known_buses.all() or ours.outcomes[0].status == "islanded":
        return {}
    readings = screener.with_voltages(scenario, partial(_resampled, scenario, run, ours)).readings
    return {name: readings[name].value for name in OF_VOLTAGES}


def _resampled(scenario: Scenario, run: Run, at_frames: Rollouts, wanted: Rollouts) -> Complexes:
    """What is interpolated is the run's difference from the rollout, which is smooth.

    An extreme often lies just after an event, where a recording has no frame.
    """
    difference, base = run.voltages - at_frames.voltages[0], wanted.voltages[0]
    if not (np.isfinite(difference).all() and np.isfinite(base).all()):  # the rollout has stopped
        difference, base = run.voltages, np.zeros_like(base)
    voltages = np.full_like(base, np.nan)
    for edges_s in pairwise([*change_times(scenario, run.time_s[-1]), np.inf]):
        frames, samples = (slice(*t.searchsorted(edges_s)) for t in (run.time_s, wanted.time_s))
        if len(known_s := run.time_s[frames]):
            columns = [np.interp(wanted.time_s[samples], known_s, d) for d in difference[frames].T]
            voltages[samples] = base[samples] + np.transpose(columns)
    return np.asarray(voltages[None])
