"""Tells a grid-following inverter's own fast moves from an event that is not listed.

After a dip, such an inverter leaves its limits and switches its modes within a frame or two. No
machine can move its voltage that fast.
"""

import numpy as np

from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.checks.frames import Frames
from voltfold.grid_cases.recordings.completion import completed

SMALLEST_DIP_PU = 0.1  # that sets off its ride-through logic
TRIPPED_SHARE = 0.05  # of its starting current
# Of a voltage source: the most that its impedance is from a pure reactance, and its largest drop.
FURTHEST_TURN_DEGREE, LARGEST_DROP_PU = 20.0, 0.5


def is_voltage_source(impedance_pu: complex, current_pu: complex) -> bool:
    """By the ratio of its voltage's jump to its current's at an event, and its starting current."""
    is_inductive = abs(np.angle(impedance_pu, deg=True) - 90) < FURTHEST_TURN_DEGREE
    return bool(is_inductive and abs(impedance_pu * current_pu) < LARGEST_DROP_PU)


def is_riding_through(frames: Frames, row: int, at: int) -> bool:
    """Whether this row has a source that met a dip before frame `at`, answered it as no voltage
    source does, and is still running after that frame."""
    if row not in frames.grid.source_rows:
        return False
    voltage = frames.voltages[:, row]
    current, measured = np.full_like(voltage, np.nan), frames.grid.source_rows == row
    for equations, segment in zip(frames.equations, frames.segments, strict=True):
        network = equations.network
        if not network.at_zero_volts[row]:
            v = completed(frames.grid, network, frames.voltages[segment])
            power = generation_pu(network.admittance, network.loads, v)[:, row]
            if frames.terminals[measured].any():
                power = frames.powers_pu[segment, measured][:, 0]
            with np.errstate(invalid="ignore"):
                current[segment] = np.conj(power / voltage[segment])
    if abs(current[at + 1]) <= TRIPPED_SHARE * abs(current[0]):
        return False
    firsts = np.array([s.start for s in frames.segments if 0 < s.start <= at], dtype=np.int64)
    dv, di = (each[firsts] - each[firsts - 1] for each in (voltage, current))
    if np.abs(dv).max(initial=0) < SMALLEST_DIP_PU:
        return False
    if frames.grid.follows_grid[frames.grid.source_rows == row].any():
        return True
    telling = (np.abs(dv) >= SMALLEST_DIP_PU) & (np.abs(di) > 0)
    ratios = (-dv[telling] / di[telling]).tolist()
    return bool(ratios) and not any(is_voltage_source(z, current[0]) for z in ratios)
