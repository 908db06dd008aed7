"""The noise on a run's voltages, from the run itself."""

import numpy as np

from voltfold.grid_cases.recordings.checks.balance import Allowance, common_turn, roughness_pu
from voltfold.grid_cases.recordings.checks.frames import Frames
from voltfold.grid_cases.recordings.checks.start import pre_event_count


def noise_of(frames: Frames, rounding_pu: float, tolerance_pu: float) -> tuple[float, Allowance]:
    """The voltages' typical noise, and what the checks allow for."""
    grid, throughout = frames.grid, np.isfinite(frames.voltages).all(axis=0)
    v = frames.filled[:, throughout if throughout.any() else frames.recorded]
    if len(rows := grid.load_rows[frames.recorded[grid.load_rows]]) and frames.has_all_sources:
        # The equations take out the swings, however coarse the sampling.
        each_pu = roughness_pu(frames.errors_pu[:, rows], 2)
    else:
        parts = 2 * v.shape[1]  # the common turn takes the noise of one with it
        unturned = v / common_turn(grid, frames.voltages)[:, None]
        each_pu = roughness_pu(unturned, 4) * np.sqrt(parts / (parts - 1))
    each_pu = np.minimum(each_pu, 4 * np.median(each_pu))
    if (count := min(pre_event_count(frames), 8)) >= 5:
        # Real noise is there before the first event too; an error that comes with it is not noise.
        pre_event_pu = np.sqrt(np.mean(np.abs(np.diff(v[:count], axis=0)) ** 2) / 4)
        each_pu = np.minimum(each_pu, 4 * pre_event_pu + rounding_pu + tolerance_pu / 10)
    typical_pu = max(float(np.sqrt(np.mean(each_pu**2))), rounding_pu / 12**0.5)
    return typical_pu, Allowance(float(each_pu.max()), tolerance_pu + rounding_pu)
