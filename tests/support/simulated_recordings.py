"""Recordings that the simulator makes of a grid: sampled at 50 Hz, with events between samples."""

import numpy as np

from small_grids import simulated
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults


def fault(bus, x_pu, clear_s=0.29):
    return Fault(at_s=0.21, clear_s=clear_s, bus=bus, x_pu=x_pu)


# For `three_machines`.
SEEN = [
    *((fault(bus, x_pu),) for bus in ("16", "17") for x_pu in (0.02, 0.1, 0.4)),
    *(
        (LoadStep(at_s=0.21, bus=bus, dp_mw=dp, dq_mvar=10),)
        for bus, dp in (("16", 20), ("17", -20))
    ),
    (TripBranch(at_s=0.21, branch="4"),),
    (fault("16", 0.05), TripBranch(at_s=0.29, branch="4")),
]
UNSEEN = [
    (fault(bus, x_pu, 0.31), TripBranch(at_s=0.31, branch="5"))
    for bus, x_pu in (("16", 0.07), ("17", 0.05), ("17", 0.2))
]


def recordings_of(grid, events=SEEN, t_end_s=3.0):
    made = simulated(grid, [Scenario(events=each) for each in events], t_end_s, 0.02)
    runs = (Run(f"run {k}", made.time_s, made.voltages[k], each) for k, each in enumerate(events))
    return Dataset("recordings", tuple(runs), 0.0)


def tried(model, truth, events=UNSEEN, t_end_s=3.0):
    """The model's swing errors against the grid `truth`, and its trust."""
    scenarios = [Scenario(events=each) for each in events]
    true = simulated(truth, scenarios, t_end_s, 0.02)
    ours = model.fine.roll_out(scenarios, true.time_s)
    counted = outside_faults(true.timelines, true.time_s)
    errors = errors_between(ours.voltages, true.voltages, true.start, counted)
    return np.asarray(errors.swing), model.fine.trust(ours)
