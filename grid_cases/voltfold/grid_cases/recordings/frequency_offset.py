"""A grid is never exactly at its nominal frequency, so measured phasors turn even at rest."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals

FEWEST_FRAMES = 3
LOWEST_VM_PU = 0.3  # of a bus whose angle counts
SMALLEST_OFFSET_HZ = 2e-5  # a simulator's start drifts by less
DEVIATIONS = 5.0
OVER_SWING = 3.0  # how far an offset stands out from the buses' speeds against each other
# Of the turn: more is a change of frequency, after an event. A small turn may well be the end of
# an earlier transient, and so must be straighter.
MOST_BEND, MOST_BEND_OF_SMALL_TURN, SMALL_TURN_RAD = 0.05, 0.005, 0.008


def frequency_offset_hz(time_s: Reals, voltages: Complexes, noise_pu: float = 0.0) -> float:
    """How fast all angles turn together in these frames, which are from before any event.

    `voltages` is (frame, bus), and columns with a NaN are left out. The result is 0 unless the turn
    is steady, and stands out from noise of this size and from any swing.
    """
    v = voltages[:, (np.abs(voltages) > LOWEST_VM_PU).all(axis=0)]
    if len(v) < FEWEST_FRAMES or not v.size:
        return 0.0
    angles = np.unwrap(np.angle(v / v[0]), axis=0)
    angles, centred_s = angles - angles.mean(axis=0), time_s - time_s.mean()
    speeds = centred_s @ angles / (centred_s @ centred_s)
    speed, scatter = float(speeds.mean()), noise_pu / np.linalg.norm(centred_s)
    swing = np.sqrt(max(speeds.var() - 2 * scatter**2, 0))
    doubt = max(DEVIATIONS * scatter / np.sqrt(len(speeds)), OVER_SWING * swing)
    bend = np.abs(angles.mean(axis=1) - speed * centred_s).max()
    turn = abs(speed) * np.ptp(time_s)
    share = MOST_BEND if turn > SMALL_TURN_RAD else MOST_BEND_OF_SMALL_TURN
    is_steady = bend <= share * turn + DEVIATIONS * noise_pu
    is_offset = is_steady and abs(speed) > max(doubt, 2 * np.pi * SMALLEST_OFFSET_HZ)
    return speed / (2 * np.pi) if is_offset else 0.0


def without_frequency_offset(time_s: Reals, voltages: Complexes, offset_hz: float) -> Complexes:
    """(frame, bus) in the frame that turns at the nominal frequency plus the offset."""
    return np.asarray(voltages * np.exp(-2j * np.pi * offset_hz * (time_s - time_s[0]))[:, None])
