"""A recording's frames in order, one for each time, laid on the timeline of its events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.balance import Equations
from voltfold.grid_cases.recordings.files.events_file import FILE
from voltfold.grid_cases.recordings.recording import Recording
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Event, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline, build_timelines
from voltfold.grid_cases.wording import some_of

MIN_FRAMES = 10
MAX_SPAN_S = 3600.0
MAX_USUAL_STEP_S = 1.0
SAME_TIME_S = 5e-6  # covers a clock in single precision


@dataclass(frozen=True, eq=False)
class Frames:
    name: str
    grid: Grid
    time_s: Reals  # (frame,) on the clock of the events
    voltages: Complexes  # (frame, bus) NaN at buses that were not recorded
    powers_pu: Complexes  # (frame, source) the same
    rows: Indices  # (frame,) in the file
    events: tuple[Event, ...]
    equations: tuple[Equations, ...]  # before any event, then after each of `changes_s`

    @cached_property
    def changes_s(self) -> Reals:
        return change_times_s(self.events)

    @cached_property
    def segments(self) -> list[slice]:
        """The frames under each of `equations`."""
        return segments_between(self.time_s, self.changes_s)

    @cached_property
    def errors_pu(self) -> Complexes:
        """(frame, bus) by the load equations in force."""
        each = zip(self.equations, self.segments, strict=True)
        return np.concatenate([eq.errors_pu(self.voltages[segment]) for eq, segment in each])

    @cached_property
    def filled(self) -> Complexes:
        """The voltages, with 0 for NaN: a bus that was not recorded shows no change."""
        return or_zero(self.voltages)

    @cached_property
    def recorded(self) -> Flags:
        """(bus,)"""
        return np.asarray(np.isfinite(self.voltages).any(axis=0))

    @cached_property
    def terminals(self) -> Flags:
        """(source,) those whose power was measured."""
        return np.asarray(np.isfinite(self.powers_pu).any(axis=0))

    @cached_property
    def has_all_sources(self) -> bool:
        """The voltage of each that runs, so that all other voltages follow."""
        return bool(self.recorded[self.grid.source_rows[self._running]].all())

    @cached_property
    def rests_on_network(self) -> bool:
        """Whether some source's power is to be read off the network, its loads and the events."""
        has_all_terminals = self.terminals.any() and self.terminals[self._running].all()
        return self.has_all_sources and not has_all_terminals

    @property
    def _running(self) -> Flags:
        return self.equations[0].network.online

    def keeping(self, kept: Flags) -> Self:
        if kept.all():
            return self
        return replace(
            self,
            time_s=self.time_s[kept],
            voltages=self.voltages[kept],
            powers_pu=self.powers_pu[kept],
            rows=self.rows[kept],
        )

    def when(self, index: int) -> str:
        return f"{self.time_s[index]:.15g} s (row {self.rows[index]})"


def change_times_s(events: Sequence[Event]) -> Reals:
    clearings = [event.clear_s for event in events if isinstance(event, Fault)]
    times = [event.at_s for event in events] + clearings
    return np.array(sorted({round(time, TIME_DECIMALS) for time in times}), dtype=float)


def segments_between(time_s: Reals, changes_s: Reals) -> list[slice]:
    """The frames before any change, then from each change to the next."""
    edges = [0, *np.searchsorted(time_s, changes_s).tolist(), len(time_s)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def shifted(events: Sequence[Event], by_s: float, decimals: int) -> tuple[Event, ...]:
    return tuple(
        event.model_copy(
            update={
                key: round(getattr(event, key) + by_s, decimals)
                for key in ("at_s", "clear_s")
                if hasattr(event, key)
            }
        )
        for event in events
    )


def clock_decimals(clock_s: Reals) -> int:
    """How many a float holds of such times: six, of the seconds since 1970."""
    return min(TIME_DECIMALS, int(-np.log10(4 * np.spacing(max(np.abs(clock_s).max(), 1.0)))))


def in_order(recording: Recording, notes: list[str]) -> Recording:
    """Without rows that lack a time or repeat another, and with a clock that never runs back."""
    timed = np.flatnonzero(np.isfinite(recording.clock_s))
    kept = timed
    if not (np.diff(recording.clock_s[timed]) > 0).all():  # else no row can repeat another
        recorded = np.isfinite(recording.voltages).any(axis=0)
        content = np.c_[recording.clock_s, recording.voltages[:, recorded]][timed]
        firsts = {row.tobytes(): i for i, row in reversed(list(enumerate(content)))}
        kept = timed[sorted(firsts.values())]
    if len(timed) < len(recording.clock_s):
        notes.append("Rows without a time are dropped.")
    if len(kept) < len(timed):
        notes.append("Repeated rows are dropped.")
    if len(kept) < MIN_FRAMES:
        raise too_few(recording.name, len(kept))
    steps_s = np.diff(recording.clock_s[kept])
    if np.sum(steps_s < 0) > np.sum(steps_s > 0):  # newest first
        kept, steps_s = kept[::-1], -steps_s[::-1]
    clock_s, rows = recording.clock_s[kept], recording.rows[kept]
    if len(back := np.flatnonzero(steps_s < 0)):
        at = back[0]
        raise InputError(
            recording.name,
            f"the time goes back from {clock_s[at]:.15g} s in row {rows[at]} to"
            f" {clock_s[at + 1]:.15g} s in row {rows[at + 1]}. A file holds one run, in order of"
            " time, and a time has no thousands separator.",
        )
    if np.ptp(clock_s) > MAX_SPAN_S or np.median(steps_s) >= MAX_USUAL_STEP_S:
        raise InputError(
            recording.name,
            f"lasts {np.ptp(clock_s):.6g} s, in steps of {np.median(steps_s):.6g} s. A run may last"
            f" {MAX_SPAN_S:g} s, in steps below {MAX_USUAL_STEP_S:g} s. If the times are in"
            " milliseconds, name the column time_ms.",
        )
    powers_pu = None if recording.powers_pu is None else recording.powers_pu[kept]
    return replace(
        recording,
        clock_s=clock_s,
        voltages=recording.voltages[kept],
        powers_pu=powers_pu,
        rows=rows,
    )


def lay_out(recording: Recording, time_s: Reals, grid: Grid, notes: list[str]) -> Frames:
    """The complete frames; several may share a time. `time_s` is on the clock of the events."""
    name, events, time_s = recording.name, recording.events, time_s.copy()
    for change_s in change_times_s(events):
        time_s[np.abs(time_s - change_s) <= SAME_TIME_S] = change_s
    end_s = np.inf
    timeline = _timeline(name, grid, events)
    if islanding := timeline.islanding if recording.from_voltfold else timeline.first_split:
        end_s = islanding.at_s
        notes.append(
            f"Cut at {end_s:g} s, since a model does not follow islands. {islanding.detail}"
        )
    frames = Frames(
        name,
        grid,
        time_s,
        recording.voltages.copy(),
        np.full((len(time_s), len(grid.sources)), np.nan, dtype=complex)
        if recording.powers_pu is None
        else recording.powers_pu.copy(),
        recording.rows,
        events,
        equations_of(name, grid, events),
    )
    if not frames.recorded.any() and np.isfinite(time_s).any():
        raise InputError(name, f"has no voltage of grid {grid.name!r}. {recording.contents}")
    # A bus that is dead or shorted is at 0 pu, and a source that is off gives no power, whether or
    # not the file says so. The recorder at such a source may have stopped with it.
    needed = np.tile(frames.recorded, (len(time_s), 1))
    terminals = frames.terminals & frames.recorded[grid.source_rows]
    frames.powers_pu[:, ~terminals] = np.nan
    for equations, segment in zip(frames.equations, frames.segments, strict=True):
        v, network = frames.voltages[segment], equations.network
        v[np.isnan(v) & network.at_zero_volts & frames.recorded] = 0
        frames.powers_pu[segment, terminals & ~network.online] = 0
        stopped = grid.source_rows[~network.online]
        needed[segment, stopped] = np.isfinite(v[:, stopped]).any(axis=0)
    return _complete(frames.keeping(time_s < end_s), needed[time_s < end_s], notes)


def equations_of(name: str, grid: Grid, events: tuple[Event, ...]) -> tuple[Equations, ...]:
    timeline = _timeline(name, grid, events)
    after = {network.start_s: network for network in timeline.networks}
    # Past an islanding there are no networks, and no frames.
    later = [after.get(time, timeline.networks[-1]) for time in change_times_s(events).tolist()]
    return tuple(Equations(grid, network) for network in (timeline.before_events, *later))


def too_few(name: str, count: int) -> InputError:
    return InputError(name, f"has {count} usable frames; a run needs at least {MIN_FRAMES}.")


def _timeline(name: str, grid: Grid, events: tuple[Event, ...]) -> Timeline:
    try:
        return build_timelines(grid, [Scenario(events=events)], np.inf)[0]
    except InputError as error:
        place = error.field.removeprefix("scenarios[0].events")
        raise InputError(f"{FILE}[{name!r}]{place}", error.problem) from None


def _complete(frames: Frames, needed: Flags, notes: list[str]) -> Frames:
    """`needed` is (frame, bus)."""
    blank = np.isnan(frames.voltages)
    blank[:, frames.grid.source_rows] |= np.isnan(frames.powers_pu) & frames.terminals
    # All zeros are how a recorder marks a lost frame, unless a fault shorts all that it sees.
    expected = np.ones_like(needed)
    for equations, segment in zip(frames.equations, frames.segments, strict=True):
        expected[segment] = ~equations.network.at_zero_volts
    blank[(frames.filled == 0).all(axis=1) & (needed & expected).any(axis=1)] = True
    wholly_lost, blank = blank.all(axis=1), blank & needed
    lost = np.asarray(blank.any(axis=1))
    if np.sum(lost & ~wholly_lost) > np.sum(~lost):
        gaps = blank.sum(axis=0)
        buses = [frames.grid.bus_ids[row] for row in np.flatnonzero(gaps == gaps.max())]
        raise InputError(
            frames.name,
            f"bus {some_of(buses)} has no value in {gaps.max()} of {len(lost)} rows, and most rows"
            " are incomplete. A frame is of use only with every signal that the file has.",
        )
    if lost.any():
        notes.append(f"Rows with missing values are dropped: {listed_rows(frames.rows[lost])}.")
    if (~lost).sum() < MIN_FRAMES:
        raise too_few(frames.name, int((~lost).sum()))
    return frames.keeping(~lost)


def listed_rows(rows: Indices) -> str:
    return some_of([str(row) for row in rows.tolist()])
