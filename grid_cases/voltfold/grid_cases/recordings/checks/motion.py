"""What the load equations cannot see: the angles' frame, and events at a source."""

import numpy as np

from voltfold.grid_cases.arrays import or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.checks.balance import Allowance
from voltfold.grid_cases.recordings.checks.event_edges import AT_EVENT_S, BESIDE_EVENT_S
from voltfold.grid_cases.recordings.checks.frames import Frames
from voltfold.grid_cases.recordings.checks.ride_through import is_riding_through

SMALLEST_JUMP_PU = 1e-3
JUMP_OVER_BEND = 4.0  # how far a jump stands out from the changes of slope around it


def check_slacks(frames: Frames, allowance: Allowance) -> None:
    grid, rows = frames.grid, frames.grid.slack_rows
    for equations, segment in zip(frames.equations, frames.segments, strict=True):
        held = np.where(equations.network.at_zero_volts, 0, grid.operating_point)[rows]
        gaps_pu = or_zero(np.abs(frames.voltages[segment][:, rows] - held))
        if len(beyond := np.argwhere(gaps_pu > 2 * allowance.limit_pu())):
            at, slack = beyond[0]
            raise InputError(
                frames.name,
                f"bus {grid.slacks[slack]} is an infinite bus in the grid, but moves from"
                f" {frames.when(segment.start + at)}, by up to {gaps_pu[:, slack].max():.2g} pu."
                " Make it a generator in the grid, or give the angles in the frame in which it"
                " stands still.",
            )


def check_reference(frames: Frames, allowance: Allowance, notes: list[str]) -> None:
    """Angles against one bus meet every equation, and hide the frequency that devices follow."""
    grid, v = frames.grid, frames.filled
    turned = np.abs(np.angle(v * np.conj(v[0]))).max(axis=0)
    if turned.max() < 20 * allowance.bias_pu:
        return
    islands = frames.equations[0].network.islands
    free = (islands == islands[turned.argmax()]) & ~np.isin(islands, islands[grid.slack_rows])
    for row in np.flatnonzero(free & (turned < 1e-9) & (v[0] != 0))[:1]:
        bus = grid.bus_ids[row]
        if np.ptp(np.abs(v[:, row])) > allowance.bias_pu:
            raise InputError(
                frames.name,
                f"the angle at bus {bus} never moves, so the angles are relative to that bus, which"
                " hides every change of frequency. Export them in the frame that turns at the"
                " nominal frequency.",
            )
        notes.append(
            f"The voltage at bus {bus} never moves, so it is learned as an infinite bus. If the"
            " angles are only relative to it, export them in the frame of the nominal frequency."
        )


def check_jumps(frames: Frames, allowance: Allowance) -> None:
    """Voltages jump only at events. A limiter bends a curve, but does not break it."""
    time_s = frames.time_s
    steps_s, steps = np.diff(time_s), np.diff(frames.filled, axis=0)
    slopes = np.pad(steps / steps_s[:, None], ((2, 2), (0, 0)), mode="edge")
    bends = np.linalg.norm(np.diff(slopes, axis=0), axis=1)
    across = np.linalg.norm(slopes[3:-1] - slopes[1:-3], axis=1)
    own = np.minimum(bends[1:-2], bends[2:-1])
    around = np.max([across, bends[:-3], bends[3:]], axis=0)
    sizes_pu = np.abs(steps).max(axis=1)
    events_before = np.searchsorted(frames.changes_s, time_s[:-1] - AT_EVENT_S)
    listed = np.searchsorted(frames.changes_s, time_s[1:] + AT_EVENT_S) > events_before
    large = np.minimum(sizes_pu, own * steps_s) > SMALLEST_JUMP_PU + 2 * allowance.limit_pu()
    # A gap in the recording may hide a whole swing.
    gap = steps_s > 3 * np.maximum(np.r_[0, steps_s[:-1]], np.r_[steps_s[1:], 0])
    # A machine's subtransient follows a jump with a steep curve, which only the calm before and
    # the slowing down after tell from a bend.
    speeds = np.linalg.norm(slopes, axis=1)
    sudden = (own > 2 * JUMP_OVER_BEND * bends[:-3]) & (speeds[2:-2] > 2 * speeds[3:-1])
    sudden &= (speeds[2:-2] > 2 * JUMP_OVER_BEND * speeds[1:-3]) & (steps_s <= BESIDE_EVENT_S)
    jumps = (own > JUMP_OVER_BEND * around) | sudden
    for at in np.flatnonzero(large & jumps & ~listed & ~gap).tolist():
        if is_riding_through(frames, int(np.abs(slopes[at + 2] - slopes[at + 1]).argmax()), at):
            continue
        bus = frames.grid.bus_ids[np.abs(steps[at]).argmax()]
        raise InputError(
            frames.name,
            f"the voltage at bus {bus} jumps by {sizes_pu[at]:.2g} pu between {frames.when(at)} and"
            f" {frames.when(at + 1)}, where no event is listed. Likely an event at that bus is"
            " missing or mistimed; the load equations do not show one at a source's bus.",
        )
