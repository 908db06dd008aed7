"""A run starts at its operating point, and stays near it until the first event."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.balance import Allowance, from_equilibrium_pu
from voltfold.grid_cases.recordings.checks.causes import worst_mismatch
from voltfold.grid_cases.recordings.checks.event_edges import AT_EVENT_S
from voltfold.grid_cases.recordings.checks.frames import Frames

NAME_ITS_SNAPSHOT = "A run that starts at another dispatch must name a stored snapshot of that."


def in_equilibrium(grid: Grid, v: Complexes, allowance: Allowance) -> bool:
    """Whether one frame is the operating point, in any angle frame."""
    return bool(np.abs(from_equilibrium_pu(grid, v)).max() <= allowance.limit_pu())


def pre_event_count(frames: Frames) -> int:
    """How many frames are clearly before the first event."""
    first_s = frames.changes_s.min(initial=np.inf)
    count = int(np.searchsorted(frames.time_s, first_s - AT_EVENT_S))
    return max(count, int(frames.time_s[0] < first_s))


def check_start(frames: Frames, allowance: Allowance, start: str) -> None:
    """`start` is the grid or the snapshot, in words."""
    grid, v = frames.grid, frames.voltages[0]
    if in_equilibrium(grid, v, allowance):
        return
    gaps_pu = np.abs(from_equilibrium_pu(grid, v))
    row = int(gaps_pu.argmax())
    raise InputError(
        frames.name,
        f"does not start at the operating point of {start}: at {frames.when(0)} bus"
        f" {grid.bus_ids[row]} is {gaps_pu[row]:.2g} pu from it, with noise of"
        f" {allowance.noise_pu:.1g} pu. {_start_cause(frames, allowance)}",
    )


def check_pre_event(frames: Frames, allowance: Allowance) -> None:
    """Nothing moves before the first event, beyond the allowance."""
    grid, v = frames.grid, frames.voltages[: pre_event_count(frames)]
    gaps = or_zero(v - grid.operating_point)
    # A little wider, since the angle offset is an estimate.
    violation = replace(allowance, bias_pu=allowance.bias_pu + allowance.noise_pu).violation(gaps)
    if violation is None:
        return
    sizes_pu = np.abs(gaps[violation])
    row = int(sizes_pu.mean(axis=0).argmax())
    if allowance.violation(from_equilibrium_pu(grid, v)) is None:
        cause = (
            "All angles turn together, but not at a steady frequency near the nominal one: check"
            " the grid's frequency_hz, and whether an event is missing."
        )
    else:
        cause = (
            "An event is missing or earlier than listed (the load equations do not show one at a"
            " source's bus), or the run does not start near the grid's steady state."
        )
    raise InputError(
        frames.name,
        f"is away from the operating point at {frames.when(violation.start)},"
        " before any listed event:"
        f" bus {grid.bus_ids[row]} by up to {sizes_pu[:, row].max():.2g} pu. {cause}",
    )


def _start_cause(frames: Frames, allowance: Allowance) -> str:
    grid, equations = frames.grid, frames.equations[0]
    live = np.isfinite(frames.voltages[0]) & (grid.operating_point != 0)
    v, expected_v = frames.voltages[0, live], grid.operating_point[live]
    ratio = float(np.median(np.abs(v / expected_v))) if live.any() else 1.0
    if not 0.7 < ratio < 1.4:
        return (
            f"The magnitudes are {ratio:.3g} times the grid's: they must be in per unit, or named"
            " as in vm_kv_3."
        )
    angles, own = (np.angle(each * np.conj(each[:1])) for each in (v, expected_v))
    for found, expected, cause in (
        (np.degrees(angles), own, "The angles are in radians, but the header says degrees."),
        (angles, np.degrees(own), "The angles are in degrees, but the header says radians."),
        (-angles, own, "The angles have the opposite sign: a leading voltage must be positive."),
    ):
        gap = np.abs(np.exp(1j * found) - np.exp(1j * expected)).max(initial=0)
        if gap < 0.1 * np.abs(np.exp(1j * expected) - 1).max(initial=0):
            return cause
    if not equations.can_check(frames.voltages[:1]):
        return (
            "Likely the dispatch differs, the run starts in mid-swing, or columns are mislabelled."
            f" {NAME_ITS_SNAPSHOT} If the angles are no more accurate, raise tolerance_pu."
        )
    if equations.hold(frames.voltages[:1], allowance):
        return (
            "The load equations hold, so the generators' set points differ or the run starts in"
            f" mid-swing. Record from before the disturbance. {NAME_ITS_SNAPSHOT}"
        )
    _, amount = worst_mismatch(frames, equations, slice(0, 1))
    return (
        f"The load equations do not hold either: {amount}. Likely this is another grid or loading,"
        f" or columns are mislabelled. {NAME_ITS_SNAPSHOT} If the error is within the accuracy of"
        " the recording, raise tolerance_pu."
    )
