"""Three stated machines with an encoder, and windows of them with other parameters."""

from functools import cache

import numpy as np

from small_grids import simulated
from stated_machines import three_machines
from voltfold.grid_cases.scenarios.events import Fault, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario, Window
from voltfold.models.grid.estimation.settings import AugmentSettings
from voltfold.models.grid.estimation.training.augmentation import augment_model
from voltfold.models.grid.estimation.training.trials import with_noise
from voltfold.models.grid.training.stated import stated_model
from voltfold.models.progress import NO_PROGRESS

TRUE = {
    "1": {"inertia_s": 3.1},
    "2": {"inertia_s": 2.2, "droop_pu": 0.08, "avr_gain": 35.0},
    "3": {"inertia_s": 4.5, "avr_gain": 70.0},
}
EVENTS = Fault(at_s=0.21, clear_s=0.29, bus="16", x_pu=0.05), TripBranch(at_s=0.29, branch="4")
LISTED = [event.model_dump() for event in EVENTS]


@cache
def augmented():
    """The model and its card."""
    start = stated_model(three_machines(), NO_PROGRESS)
    return augment_model(*start, AugmentSettings(runs=80, epochs=5), NO_PROGRESS)


def true_run(events=EVENTS, t_end_s=5.0, dt_s=0.02, **scenario):
    scenarios = [Scenario(events=events, **{"parameters": TRUE} | scenario)]
    return simulated(three_machines(), scenarios, t_end_s, dt_s, unit_outputs=True)


def window_of(run, events=EVENTS, samples=slice(251)):
    voltages = with_noise(run.voltages[0, samples], 1e-4, np.random.default_rng(0))
    return Window(run.time_s[samples], voltages, events=events)


def as_csv(window, bus_ids):
    titles = [f"{kind}_{bus}" for kind in ("vm_pu", "va_degree") for bus in bus_ids]
    columns = [window.time_s, np.abs(window.voltages), np.angle(window.voltages, deg=True)]
    if window.power_pu is not None:
        titles += [f"{kind}_{bus}" for kind in ("p_mw", "q_mvar") for bus in bus_ids]
        columns += [100 * window.power_pu.real, 100 * window.power_pu.imag]
    rows = [["time_s", *titles], *np.column_stack(columns).round(8).tolist()]
    return "\n".join(",".join(map(str, row)) for row in rows).encode()


def terminal_of(run, source, events=EVENTS):
    """The simulator's own powers, which come by no network equation."""
    row, rng = run.grid.source_rows[[source]], np.random.default_rng(0)
    power_pu = run.traces.units[0, :, source, :2] @ [[1], [1j]]
    voltages, power_pu = (
        with_noise(each, 1e-4, rng) for each in (run.voltages[0][:, row], power_pu)
    )
    return Window(run.time_s, voltages, events=events, rows=row, power_pu=power_pu)
