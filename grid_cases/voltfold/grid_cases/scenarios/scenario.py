"""A disturbance of a grid: where it starts, and what happens."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Event

StartRule = Literal["keep_sources", "nearest"]
Parameters = Mapping[str, Mapping[str, float]]  # by bus or by BUS:ID, then by name


@dataclass(frozen=True, eq=False)
class Window:
    """Measured voltages: of all buses, of the sources' at least, or of terminals with power."""

    time_s: Reals  # (sample,) rising, from any origin
    voltages: Complexes  # (sample, bus)
    admittance: coo_array | None = None  # in force before its events; None is the grid's own
    events: tuple[Event, ...] = ()  # on its clock; earlier ones are in force from its start
    rows: Indices | None = None  # (bus,) in the grid; None is all, in order
    power_pu: Complexes | None = None  # (sample, bus) that each source supplies to the grid


@dataclass(eq=False, slots=True)  # not frozen, which would make a batch of them 4 times as slowly
class Scenario:
    voltages: Complexes | None = None  # (bus,) at t = 0; None is the operating point
    admittance: coo_array | None = None  # in force from t = 0; None is the grid's own
    events: tuple[Event, ...] = ()
    start: StartRule = "keep_sources"  # how voltages that break the load equations are mended
    parameters: Parameters | None = None  # those left out stay the model's, or the history's
    history: Window | None = None  # in place of `voltages`: it ends at t = 0
    refine: bool = True  # whether the history is fitted, starting from the encoder's answer
    snapshot: Grid | None = None  # gives the network and the set points, in place of the grid
    uncertainty: Parameters | None = None  # one standard deviation of some of its `parameters`

    def continuing(self, voltages: Complexes) -> "Scenario":
        """From these voltages at its history's end, on the history's matrix unless it has one."""
        assert self.history is not None
        matrix = self.history.admittance if self.admittance is None else self.admittance
        return replace(self, voltages=voltages, admittance=matrix, start="keep_sources")


def sample_count(t_end_s: float, dt_s: float) -> int:
    if not 0 < dt_s < np.inf:
        raise InputError("dt_s", "must be a positive number of seconds.")
    if not 0 < t_end_s < np.inf:
        raise InputError("t_end_s", "must be a positive number of seconds.")
    return max(int(np.ceil(t_end_s / dt_s * (1 - 1e-12))), 1) + 1


def sample_times(t_end_s: float, dt_s: float) -> Reals:
    """0, dt, 2 dt and so on. The last is always `t_end_s`, even if that gap is shorter."""
    times = np.arange(sample_count(t_end_s, dt_s)) * float(dt_s)
    times[-1] = t_end_s
    return np.array([round(time, TIME_DECIMALS) for time in times.tolist()])
