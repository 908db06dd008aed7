"""One "what happens if" question about a grid."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.events import TIME_DECIMALS, Event

StartRule = Literal["keep_sources", "nearest"]


@dataclass(frozen=True, eq=False)
class Scenario:
    voltages: Complexes | None = None  # (bus,) at t = 0; None is the operating point
    admittance: coo_array | None = None  # in force from t = 0; None is the grid's own
    events: tuple[Event, ...] = ()
    start: StartRule = "keep_sources"  # how voltages that break the load equations are mended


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
