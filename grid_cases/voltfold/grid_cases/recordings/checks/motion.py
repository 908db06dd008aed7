"""What the load equations cannot see: the start, the angles' frame, and events at a source."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.balance import Allowance, common_turn
from voltfold.grid_cases.recordings.checks.causes import worst_mismatch
from voltfold.grid_cases.recordings.checks.event_edges import AT_EVENT_S, BESIDE_EVENT_S
from voltfold.grid_cases.recordings.checks.frames import Frames
from voltfold.grid_cases.recordings.checks.ride_through import is_riding_through

SMALLEST_JUMP_PU = 1e-3
JUMP_OVER_BEND = 4.0  # how far a jump stands out from the changes of slope around it


def in_equilibrium(grid: Grid, v: Complexes, allowance: Allowance) -> bool:
    """Whether one frame is the operating point, in any angle frame."""
    return bool(np.abs(_from_equilibrium_pu(grid, v)).max() <= allowance.limit_pu())


def pre_event_count(frames: Frames) -> int:
    """How many frames are clearly before the first event."""
    first_s = frames.changes_s.min(initial=np.inf)
    count = int(np.searchsorted(frames.time_s, first_s - AT_EVENT_S))
    return max(count, int(frames.time_s[0] < first_s))


def check_start(frames: Frames, allowance: Allowance) -> None:
    grid, v = frames.grid, frames.voltages[0]
    if in_equilibrium(grid, v, allowance):
        return
    gaps_pu = np.abs(_from_equilibrium_pu(grid, v))
    row = int(gaps_pu.argmax())
    raise InputError(
        frames.name,
        f"does not start at the operating point of grid {grid.name!r}: at {frames.when(0)} bus"
        f" {grid.bus_ids[row]} is {gaps_pu[row]:.2g} pu from it, with noise of"
        f" {allowance.noise_pu:.1g} pu. {_start_cause(frames, allowance)}",
    )


def in_grid_frame(
    frames: Frames, pre_event: Complexes, allowance: Allowance, notes: list[str]
) -> Frames:
    """Without a constant angle offset. `pre_event` is (frame, bus), before any event."""
    # Frames that have moved are refused later, and must not make the earlier ones look wrong.
    pre_event = pre_event[np.abs(pre_event - pre_event[0]).max(axis=1) <= allowance.limit_pu()]
    offset = float(np.angle(common_turn(frames.grid, pre_event.mean(axis=0))))
    # Turning by an estimate of nothing but noise would add an error.
    if abs(offset) <= replace(allowance, bias_pu=1e-6).limit_pu(pre_event.size):
        return frames
    notes.append(f"An angle offset of {np.degrees(offset):.3g} degrees is removed.")
    return replace(frames, voltages=frames.voltages * np.exp(-1j * offset))


def check_pre_event(frames: Frames, allowance: Allowance) -> None:
    """Nothing moves before the first event."""
    grid = frames.grid
    gaps = frames.voltages[: pre_event_count(frames)] - grid.operating_point
    # A little wider, since the angle offset is an estimate.
    violation = replace(allowance, bias_pu=allowance.bias_pu + allowance.noise_pu).violation(gaps)
    if violation is None:
        return
    sizes_pu = np.abs(gaps[violation])
    row = int(sizes_pu.mean(axis=0).argmax())
    if allowance.violation(_from_equilibrium_pu(grid, frames.voltages[: len(gaps)])) is None:
        cause = (
            "All angles turn together, so the frequency is off nominal: give the angles in a frame"
            " that turns at the frequency before the disturbance."
        )
    else:
        cause = (
            "An event is missing or earlier than listed (the load equations do not show one at a"
            " source's bus), or the run does not start from the grid's steady state."
        )
    raise InputError(
        frames.name,
        f"is away from the operating point at {frames.when(violation.start)},"
        " before any listed event:"
        f" bus {grid.bus_ids[row]} by up to {sizes_pu[:, row].max():.2g} pu. {cause}",
    )


def check_slacks(frames: Frames, allowance: Allowance) -> None:
    grid, rows = frames.grid, frames.grid.slack_rows
    for equations, segment in zip(frames.equations, frames.segments, strict=True):
        held = np.where(equations.network.at_zero_volts, 0, grid.operating_point)[rows]
        gaps_pu = np.abs(frames.voltages[segment][:, rows] - held)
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
    grid, v = frames.grid, frames.voltages
    turned = np.abs(np.angle(v * np.conj(v[0]))).max(axis=0)
    if turned.max() < 20 * allowance.bias_pu:
        return
    islands = frames.equations[0].network.islands
    free = (islands == islands[turned.argmax()]) & ~np.isin(islands, islands[grid.slack_rows])
    for row in np.flatnonzero(free & (turned < 1e-9))[:1]:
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
    steps_s, steps = np.diff(time_s), np.diff(frames.voltages, axis=0)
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


def _from_equilibrium_pu(grid: Grid, v: Complexes) -> Complexes:
    return np.asarray(v / common_turn(grid, v)[..., None] - grid.operating_point)


def _start_cause(frames: Frames, allowance: Allowance) -> str:
    grid, v = frames.grid, frames.voltages[0]
    ratio = float(np.median(np.abs(v / grid.operating_point)))
    if not 0.7 < ratio < 1.4:
        return f"The magnitudes are {ratio:.3g} times the grid's: they must be in per unit."
    angles, own = (np.angle(each * np.conj(each[0])) for each in (v, grid.operating_point))
    for found, expected, cause in (
        (np.degrees(angles), own, "The angles are in radians, but the header says degrees."),
        (angles, np.degrees(own), "The angles are in degrees, but the header says radians."),
        (-angles, own, "The angles have the opposite sign: a leading voltage must be positive."),
    ):
        gap = np.abs(np.exp(1j * found) - np.exp(1j * expected)).max()
        if gap < 0.1 * np.abs(np.exp(1j * expected) - 1).max():
            return cause
    if frames.equations[0].hold(v[None], allowance):
        return (
            "The load equations hold, so the generators' set points differ or the run starts in"
            " mid-swing. Import the case as simulated, and record from before the disturbance."
        )
    _, amount = worst_mismatch(frames, frames.equations[0], slice(0, 1))
    return (
        f"The load equations do not hold either: {amount}. Likely this is another grid or loading,"
        " or columns are mislabelled. If the error is within the accuracy of the recording, raise"
        " tolerance_pu."
    )
