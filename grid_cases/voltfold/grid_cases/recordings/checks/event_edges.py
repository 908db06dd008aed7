"""The frames right at an event, where simulators differ in what they write."""

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.checks.balance import Allowance
from voltfold.grid_cases.recordings.checks.frames import Frames, change_times_s
from voltfold.grid_cases.scenarios.events import SetpointStep

# This close to an event, a frame may show either side of it.
AT_EVENT_S = 1e-3
# This close, frames may be interpolated across it.
BESIDE_EVENT_S = 0.025


def last_at_each_time(frames: Frames) -> Flags:
    return np.asarray(np.r_[np.diff(frames.time_s) > 0, True])


def check_shared_times(frames: Frames, allowance: Allowance) -> None:
    """Rows that differ can share a time only at an event."""
    shared = ~last_at_each_time(frames) & ~near_event(frames)
    if not shared.any():
        return
    gaps_pu = np.abs(np.diff(frames.filled, axis=0)).max(axis=1)
    clashes = np.flatnonzero(shared[:-1] & (gaps_pu > 2 * allowance.limit_pu()))
    if len(clashes):
        at = clashes[0]
        raise InputError(
            frames.name,
            f"rows {frames.rows[at]} and {frames.rows[at + 1]} are both at"
            f" {frames.time_s[at]:.15g} s and differ by {gaps_pu[at]:.2g} pu, but no event is"
            " listed then. Add the event, or save the times with more decimals.",
        )


def check_clock_resolution(frames: Frames) -> None:
    shared = np.flatnonzero(~last_at_each_time(frames) & ~near_event(frames))
    if len(shared) > max(2, len(frames.time_s) // 10):
        raise InputError(
            frames.name,
            f"{len(shared)} rows have the same time as the next, the first at"
            f" {frames.when(shared[0])}. The times have lost decimals, as when a spreadsheet saves"
            " timestamps; save them in full.",
        )


def near_event(frames: Frames) -> Flags:
    first = np.searchsorted(frames.changes_s, frames.time_s - AT_EVENT_S)
    return np.asarray(np.searchsorted(frames.changes_s, frames.time_s + AT_EVENT_S) > first)


def on_wrong_side(frames: Frames, allowance: Allowance) -> Flags:
    """Frames that show the other side of an event, or a blend of both sides."""
    v, time_s = frames.voltages, frames.time_s
    fits = np.abs(frames.errors_pu).max(axis=1) <= allowance.limit_pu()
    wrong = ~fits & near_event(frames)
    if not frames.equations[0].can_check(v):
        wrong |= like_the_other_side(frames)
    jumps_s = _jumps_s(frames)
    for index, change_s in enumerate(frames.changes_s):
        before, after = frames.segments[index : index + 2]
        old, new = frames.equations[index : index + 2]
        at = after.start
        if 0 < at < after.stop - 1 and time_s[at] == change_s and change_s in jumps_s:
            # An event at a source's bus leaves the load equations as they were. Then the frame
            # belongs with the neighbour that it resembles more.
            steps_pu = np.linalg.norm(np.diff(frames.filled[at - 1 : at + 2], axis=0), axis=1)
            wrong[at] |= steps_pu[0] < steps_pu[1] and old.hold(v[at : at + 1], allowance)
        every = np.arange(len(v))
        for inward, other in (every[before][::-1], new), (every[after], old):
            close = np.abs(time_s[inward] - change_s) <= BESIDE_EVENT_S
            if not fits[inward].any() or not close[0]:
                continue
            if count := int(fits[inward].argmax()):
                # Frames that fit the other side are no blend: they show a mistimed event.
                blend = inward[:count]
                wrong[blend] |= close[count - 1] and not other.hold(v[blend[-1:]], allowance)
            elif len(inward) > 2 and 0 <= (across := 2 * inward[0] - inward[1]) < len(v):
                wrong[inward[0]] |= _part_way(frames, np.r_[across, inward[:3]], allowance)
    wrong[0] = False  # the start has its own check
    return np.asarray(wrong)


def like_the_other_side(frames: Frames) -> Flags:
    """Of the frames at an event, those that are nearer to the first clear one beyond it."""
    v, time_s, wrong = frames.filled, frames.time_s, np.zeros(len(frames.time_s), dtype=bool)
    for change_s in _jumps_s(frames):
        first, end = np.searchsorted(time_s, [change_s - AT_EVENT_S, change_s + AT_EVENT_S])
        if first > 0 and end < len(v):
            before, after = (np.linalg.norm(v[first:end] - v[k], axis=1) for k in (first - 1, end))
            wrong[first:end] |= (after < before) != (time_s[first:end] >= change_s)
    return wrong


def _jumps_s(frames: Frames) -> Reals:
    return change_times_s([e for e in frames.events if not isinstance(e, SetpointStep)])


def _part_way(frames: Frames, four: Indices, allowance: Allowance) -> bool:
    """Whether the second frame has made up to half of the jump to the first, across an event."""
    across, own, calm = np.diff(frames.filled[four], axis=0)
    _, own_s, calm_s = np.abs(np.diff(frames.time_s[four]))
    jump_pu, own_pu, calm_pu = np.linalg.norm([across, own, calm], axis=1)
    return bool(
        np.abs(own).max() > allowance.bias_pu
        and 4 * calm_pu * own_s / calm_s < own_pu <= 1.1 * jump_pu
        and np.vdot(across, own).real > 0.9 * jump_pu * own_pu
    )
