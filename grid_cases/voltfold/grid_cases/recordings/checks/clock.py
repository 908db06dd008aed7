"""Gaps in a run's times, and a clock that only seems to leave them."""

import numpy as np

from voltfold.grid_cases.arrays import or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.recording import Recording

GAP_OVER_STEP = 5.0
MOVE_OVER_STEP = 3.0  # across a real gap, the voltages move further than this many usual steps


def check_clock(recording: Recording) -> None:
    """A recorder with a wrong time base stamps each second's frames into a part of that second.

    The events' times may have been read off the same clock, and then no other check fails.
    """
    complete = np.isfinite(recording.voltages[:, np.isfinite(recording.voltages).any(axis=0)])
    kept = np.flatnonzero(complete.all(axis=1))
    if len(kept) < 2:
        return
    clock_s = recording.clock_s[kept]
    steps_s = np.diff(clock_s)
    step_s = float(np.median(steps_s))
    gaps = np.flatnonzero(steps_s > GAP_OVER_STEP * step_s)
    if len(gaps) < 2 or np.abs(np.diff(clock_s[gaps + 1]) - 1).max() > 2 * step_s:
        return
    moves = np.linalg.norm(np.diff(or_zero(recording.voltages[kept]), axis=0), axis=1)
    beside = np.maximum(moves[np.maximum(gaps - 1, 0)], moves[np.minimum(gaps + 1, len(moves) - 1)])
    if np.mean(moves[gaps] <= MOVE_OVER_STEP * beside) > 0.5:
        raise InputError(
            recording.name,
            f"a gap of {np.median(steps_s[gaps]):.3g} s recurs every second, first after row"
            f" {recording.rows[kept[gaps[0]]]}, but the voltages go on across it as from one frame"
            " to the next. So the clock is suspect: it has stamped each second's frames into a part"
            " of that second. Correct the times, and those of the events.",
        )
