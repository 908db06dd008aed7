"""From a recording to a run that a learner can trust, or to the reason why not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks import event_edges, motion, start, terminals
from voltfold.grid_cases.recordings.checks.alignment import aligned
from voltfold.grid_cases.recordings.checks.balance import (
    Allowance,
)
from voltfold.grid_cases.recordings.checks.causes import check_load_equations
from voltfold.grid_cases.recordings.checks.clock import check_clock
from voltfold.grid_cases.recordings.checks.frames import (
    MIN_FRAMES,
    SAME_TIME_S,
    Frames,
    clock_decimals,
    equations_of,
    in_order,
    lay_out,
    listed_rows,
    shifted,
    too_few,
)
from voltfold.grid_cases.recordings.checks.noise import noise_of
from voltfold.grid_cases.recordings.completion import with_all_buses
from voltfold.grid_cases.recordings.recording import Recording
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.wording import some_of

MAX_NOISE_PU = 0.02
HIGHEST_VM_PU, MOST_RATINGS = 3.0, 20.0  # the second is of a unit's power, beyond its branches'
MAX_ROUNDING_PU = 5e-3
# A clock that starts this near 0 has only lost its first frames, or has a few before 0.
NEAR_ZERO_S = 0.1
EVENT_DELAY_S = 1e-5
LONG_GAP_S = 0.25  # enough to hide half a swing


@dataclass(frozen=True, eq=False)
class CheckedRun:
    run: Run
    noise_pu: float
    notes: tuple[str, ...] = ()  # what was dropped or assumed
    snapshot: str | None = None  # the name that the run's snapshot had
    start_errors: terminals.StartErrors | None = None


def check_recording(recording: Recording, grid: Grid, tolerance_pu: float) -> CheckedRun:
    """`grid` is the recording's snapshot, if it names one.

    Where the clock does not start at 0, the voltages decide how the events' times are meant.
    """
    notes = list(recording.notes)
    recording = in_order(recording, notes)
    check_clock(recording)
    if recording.rounding_pu > MAX_ROUNDING_PU:
        raise InputError(
            recording.name,
            f"the voltages are rounded to {recording.rounding_pu:.1g} pu, which hides their swings;"
            " save them with five decimals or more.",
        )
    passed, refusals = [], []
    for time_s, clock_note in _clocks(recording):
        try:
            passed.append(_checked(recording, time_s, grid, tolerance_pu, notes + clock_note))
        except InputError as error:
            refusals.append(InputError(error.field, " ".join([error.problem, *clock_note])))
    if not passed:
        raise refusals[0]
    if len(passed) > 1 and abs(recording.clock_s[0]) > NEAR_ZERO_S:
        raise InputError(
            recording.name,
            f"its clock starts at {recording.clock_s[0]:.15g} s, and its voltages do not show"
            " whether the events' times are on that clock or count from the first row. Let the"
            " clock start at 0.",
        )
    return passed[0]


def _clocks(recording: Recording) -> list[tuple[Reals, list[str]]]:
    """The frames' times under each reading that puts all events inside the run."""
    clock_s = recording.clock_s
    decimals = clock_decimals(clock_s)
    elapsed_s = (clock_s - clock_s[0]).round(decimals)
    if clock_s[0] == 0 or not recording.events:
        clocks: list[tuple[Reals, list[str]]] = [(elapsed_s, [])]
    else:
        clocks = [
            (clock_s.round(decimals), ["The events' times are taken to be on the file's clock."]),
            (elapsed_s, ["The events' times are taken to count from the first row."]),
        ]
    times_s = np.array([event.at_s for event in recording.events])
    inside = [
        (time_s, note)
        for time_s, note in clocks
        if np.all((times_s >= time_s[0] - SAME_TIME_S) & (times_s <= time_s[-1] + SAME_TIME_S))
    ]
    if not inside:
        raise InputError(
            recording.name,
            f"runs from {clock_s[0]:.15g} s to {clock_s[-1]:.15g} s, but has events from"
            f" {times_s.min():.15g} s to {times_s.max():.15g} s. Give at_s in seconds, on the"
            " file's clock or from its first row; check the unit of the time column too.",
        )
    return inside


def _checked(
    recording: Recording, time_s: Reals, grid: Grid, tolerance_pu: float, notes: list[str]
) -> CheckedRun:
    every = lay_out(recording, time_s, grid, notes)
    _check_enough(every, recording.contents)
    event_edges.check_clock_resolution(every)
    frames = every.keeping(event_edges.last_at_each_time(every))
    if len(frames.time_s) < MIN_FRAMES:
        raise too_few(frames.name, len(frames.time_s))
    if len(frames.time_s) < len(every.time_s):
        notes.append("Of rows with the same time, the last is kept.")
    if frames.terminals.any():
        frames = terminals.without_spikes(frames, notes)
    noise_pu, allowance = noise_of(frames, recording.rounding_pu, tolerance_pu)
    where = f"snapshot {recording.snapshot!r}" if recording.snapshot else f"grid {grid.name!r}"
    frames, pre_event = _pre_event(every, frames, recording.from_voltfold, allowance, notes)
    if frames.terminals.any():
        frames = terminals.with_usable_terminals(frames, allowance, where, notes)
    alignment = aligned(frames, pre_event, allowance, notes)
    frames, allowance, at_start, _ = alignment
    if start.pre_event_count(frames):
        start.check_start(frames, at_start, where)
    if noise_pu > MAX_NOISE_PU:
        raise InputError(
            frames.name,
            f"the voltages scatter by {noise_pu:.2g} pu from frame to frame, too much to check or"
            f" learn from; the limit is {MAX_NOISE_PU:g} pu.",
        )
    event_edges.check_shared_times(every, allowance)
    start_errors = None
    if frames.terminals.any():
        frames, start_errors = terminals.calibrated(alignment)
    if not recording.from_voltfold:
        frames = _clear_of_events(frames, allowance, notes)
    _check_network(frames, allowance, notes)
    motion.check_reference(frames, allowance, notes)
    start.check_pre_event(frames, at_start)
    motion.check_slacks(frames, allowance)
    motion.check_jumps(frames, allowance)
    _check_possible(frames)
    run = _from_zero(_completed(frames, notes))
    return CheckedRun(
        replace(run, snapshot=grid) if recording.snapshot else run,
        noise_pu,
        (*notes, *_shortcomings(frames, allowance)),
        recording.snapshot,
        start_errors,
    )


def _check_enough(frames: Frames, contents: str) -> None:
    if not frames.has_all_sources and not frames.terminals.any():
        grid, running = frames.grid, frames.equations[0].network.online
        missing = [grid.bus_ids[r] for r in grid.source_rows[running] if not frames.recorded[r]]
        raise InputError(
            frames.name,
            f"bus {some_of(missing)} of grid {grid.name!r} is missing. A run needs the magnitude"
            " and the angle at every source's bus, or at some together with their p_mw and q_mvar."
            f" {contents}",
        )


def _check_possible(frames: Frames) -> None:
    """Beside an event or at a run's end, no other check need see a bad value."""
    grid, wrong = frames.grid, np.abs(frames.filled) > HIGHEST_VM_PU
    most_pu = abs(grid.admittance).sum(axis=1)[grid.source_rows] + MOST_RATINGS * grid.ratings_pu
    wrong[:, grid.source_rows] |= np.abs(frames.powers_pu) > most_pu
    for frame, row in np.argwhere(wrong)[:1].tolist():
        raise InputError(
            frames.name,
            f"at {frames.when(frame)} bus {grid.bus_ids[row]} has a voltage or a power that no grid"
            " reaches. Likely it is a bad value; blank it or delete the row.",
        )


def _clear_of_events(frames: Frames, allowance: Allowance, notes: list[str]) -> Frames:
    by_powers = frames.has_all_sources and not frames.rests_on_network
    wrong = (terminals if by_powers else event_edges).on_wrong_side(frames, allowance)
    if not wrong.any():
        return frames
    notes.append(
        "Rows at an event that show its other side, or a blend of both, are dropped:"
        f" {listed_rows(frames.rows[wrong])}."
    )
    return frames.keeping(~wrong)


def _check_network(frames: Frames, allowance: Allowance, notes: list[str]) -> None:
    """A run is refused only for what training would take from the network."""
    if frames.rests_on_network:
        check_load_equations(frames, allowance)
    if not frames.has_all_sources:
        buses = (s.bus for s, has in zip(frames.grid.sources, frames.terminals, strict=True) if has)
        notes.append(
            f"Only the source at bus {some_of(buses)} can be learned from it, and its events cannot"
            " be checked against the network."
        )
    elif frames.terminals.any() and not terminals.fit_the_network(frames, allowance):
        notes.append(
            "The terminals' powers are not those that the network gives at these voltages. A unit"
            " is learned from its terminal all the same, but rollouts use the network: check the"
            " events and the grid's load_model."
        )


def _completed(frames: Frames, notes: list[str]) -> Frames:
    """With every bus's voltage, if training needs those."""
    if not frames.rests_on_network or np.isfinite(frames.voltages).all():
        return frames
    voltages = with_all_buses(frames.grid, frames.time_s, frames.voltages, frames.events)
    if len(unsolved := np.flatnonzero(np.isnan(voltages).any(axis=1))):
        raise InputError(
            frames.name,
            f"at {frames.when(unsolved[0])} no voltages at the buses that were not recorded meet"
            " the load equations. Check the events, and the grid's load_model and load_break_pu.",
        )
    if count := int(np.sum(~frames.recorded)):
        unchecked = not frames.equations[0].can_check(frames.voltages)
        notes.append(
            f"The voltages at {count} of {frames.grid.size} buses are computed from the others."
            + " None is left over to check the events and the grid's load_model by." * unchecked
        )
    return replace(frames, voltages=voltages)


def _shortcomings(frames: Frames, allowance: Allowance) -> Iterator[str]:
    """What makes a sound run less useful than it looks."""
    moves_pu = or_zero(frames.voltages - frames.grid.operating_point)
    ends_at_rest = np.abs(moves_pu[-1]).max() <= allowance.limit_pu()  # most runs need no more
    if ends_at_rest and allowance.violation(moves_pu) is None:
        yield "Nothing moves beyond the noise, so there is nothing to learn."
    steps_s = np.diff(frames.time_s)
    if steps_s.max() > max(LONG_GAP_S, 5 * np.median(steps_s)):
        others = int(np.sum(steps_s > max(LONG_GAP_S, 5 * np.median(steps_s)))) - 1
        yield (
            f"No frame for {steps_s.max():.3g} s after {frames.when(int(steps_s.argmax()))}."
            + f" It has {others} more such gaps." * bool(others)
        )
    for (from_s, to_s), segment in zip(
        pairwise(frames.changes_s), frames.segments[1:-1], strict=True
    ):
        if segment.start == segment.stop < len(frames.time_s):
            yield (
                f"No frame shows the grid between its changes at {from_s:.15g} s and {to_s:.15g} s,"
                " so training uses the run only up to the first. Record more frames a second."
            )
            break


def _pre_event(
    every: Frames, frames: Frames, from_voltfold: bool, allowance: Allowance, notes: list[str]
) -> tuple[Frames, Complexes]:
    """`frames`, with its first row before any event if it can be, and the voltages before one."""
    grid, start_s = frames.grid, frames.time_s[0]
    if count := start.pre_event_count(frames):
        return frames, frames.voltages[:count]
    if frames.changes_s[0] == start_s and from_voltfold:
        return frames, frames.voltages[:0]
    if frames.changes_s[0] < start_s or not start.in_equilibrium(
        grid, every.voltages[0], allowance
    ):
        raise InputError(
            frames.name,
            f"has no frame at the operating point before its first event, at"
            f" {frames.changes_s[0]:.15g} s, so neither its start nor its angles' frame can be"
            " checked. Record from before the event.",
        )
    if every.time_s[1] > start_s:
        # The only row at the start shows the state before the event, and a run needs that row.
        later_s = np.r_[frames.changes_s[1:], frames.time_s[1]].min()
        delay_s = min(EVENT_DELAY_S, float(later_s - start_s) / 2)
        events = tuple(
            e.model_copy(update={"at_s": e.at_s + delay_s}) if e.at_s < start_s + delay_s else e
            for e in frames.events
        )
        frames = replace(frames, events=events, equations=equations_of(frames.name, grid, events))
        notes.append(
            f"The event at the first row, which is still in equilibrium, is put {delay_s:g} s on."
        )
    return frames, every.voltages[:1]


def _from_zero(frames: Frames) -> Run:
    start_s, decimals = float(frames.time_s[0]), clock_decimals(frames.time_s)
    happened = [event for event in frames.events if event.at_s <= frames.time_s[-1]]
    # Python's rounding for both, so that a frame at an event's time stays at it.
    time_s = np.array([round(time - start_s, decimals) for time in frames.time_s.tolist()])
    events = shifted(happened, -start_s, decimals)
    powers_pu = frames.powers_pu if frames.terminals.any() else None
    return Run(frames.name, time_s, frames.voltages, events, powers_pu=powers_pu)
