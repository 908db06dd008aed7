"""Turns a scenario's matrix and events into the networks that an engine runs through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network, with_matrix
from voltfold.grid_cases.network.plants import plants_cut_off
from voltfold.grid_cases.network.switching_state import SwitchingState
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Event, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario, Window
from voltfold.grid_cases.scenarios.switching import (
    apply_event,
    remember,
    with_faults,
    without_sources,
)
from voltfold.grid_cases.wording import some_of

_NO_ROWS: Indices = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Islanding:
    at_s: float
    detail: str


class _Split(NamedTuple):
    detail: str
    plants: tuple[int, ...]  # sources that are cut off by themselves
    remaining: SwitchingState | None  # without them; None if the supply is split even then


@dataclass(eq=False, slots=True)  # not frozen, which would triple the time to make one
class Timeline:
    grid: Grid  # or the scenario's snapshot of it
    before_events: Network  # what the starting voltages refer to
    networks: tuple[Network, ...]  # from t = 0, after any event there, up to any islanding
    islanding: Islanding | None  # it ends the run
    matrix_changed: bool
    # A plant that is cut off by itself trips, and the run goes on. Another simulator may leave it
    # running, so a recording holds only until the first split of either kind.
    cut_off_sources: tuple[int, ...] = ()
    first_split: Islanding | None = None

    @property
    def first_change_s(self) -> float:
        if self.matrix_changed or self.networks[0] is not self.before_events:
            return 0.0
        return self.networks[1].start_s if len(self.networks) > 1 else np.inf

    @property
    def dead_rows(self) -> Indices:
        """Buses that are dead at any time."""
        rows: list[int] = []
        for network in self.networks:
            if network.state.dead:
                rows += network.state.dead_rows
        return np.array(sorted(set(rows)), dtype=np.int64) if rows else _NO_ROWS


def build_timelines(grid: Grid, scenarios: Sequence[Scenario], t_end_s: float) -> list[Timeline]:
    """Scenarios with the same snapshot and matrix objects and equal events share one timeline."""
    plain = _uneventful(grid, None)
    known: dict[tuple[object, ...], Timeline] = {(None, id(None)): plain}
    timelines = []
    for index, scenario in enumerate(scenarios):
        snapshot, matrix, events = scenario.snapshot, scenario.admittance, scenario.events
        history = scenario.history
        if snapshot is None and matrix is None and not events and history is None:
            timelines.append(plain)
            continue
        try:
            key: tuple[object, ...] = snapshot, id(matrix)
            timeline = known[key] = known.get(key) or _uneventful(snapshot or grid, matrix)
            if history is not None and history.events:
                key += (id(history),)
                timeline = known[key] = known.get(key) or _after(timeline.grid, history, matrix)
            if events:
                # The fields as plain values: pydantic hashes and compares a record slowly.
                for event in events:
                    key += tuple(event.__dict__.values())
                timeline = known[key] = known.get(key) or _with_events(timeline, events, t_end_s)
        except InputError as error:
            raise error.within(f"scenarios[{index}]") from None
        timelines.append(timeline)
    return timelines


def window_timeline(grid: Grid, window: Window) -> Timeline:
    """With times from its first sample."""
    origin_s, last_s = float(window.time_s[0]), float(window.time_s[-1])
    whole = _with_events(_uneventful(grid, window.admittance), window.events, np.inf, origin_s)
    networks = tuple(each for each in whole.networks if each.start_s <= last_s - origin_s)
    is_split = whole.islanding and whole.islanding.at_s <= last_s - origin_s
    return replace(whole, networks=networks, islanding=whole.islanding if is_split else None)


def _after(grid: Grid, history: Window, matrix: coo_array | None) -> Timeline:
    """What its events leave, under any matrix of the scenario's own."""
    last = Network(0.0, window_timeline(grid, history).networks[-1].state)
    if matrix is not None and matrix is not history.admittance:
        last = with_matrix(last, matrix)
    return Timeline(grid, last, (last,), None, matrix is not None)


def _uneventful(grid: Grid, matrix: coo_array | None) -> Timeline:
    base = Network.base_case(grid)
    given = base if matrix is None else with_matrix(base, matrix)
    timeline = Timeline(grid, given, (given,), None, given is not base)
    if (state := _changed(timeline, base.state, given.state, 0.0)) is not given.state:
        timeline.networks = (Network(0.0, state),)
    return timeline


def by_snapshot(timelines: Sequence[Timeline]) -> dict[Grid, Indices]:
    """The scenarios of each, and of the grid itself."""
    different, which = distinct(timelines)
    numbers = {grid: k for k, grid in enumerate(dict.fromkeys(each.grid for each in different))}
    if len(numbers) == 1:
        return {different[0].grid: np.arange(len(which))}
    number = np.array([numbers[each.grid] for each in different], dtype=np.int64)[which]
    members = np.split(number.argsort(kind="stable"), np.bincount(number).cumsum()[:-1])
    return dict(zip(numbers, members, strict=False))


def distinct(timelines: Sequence[Timeline]) -> tuple[list[Timeline], Indices]:
    """Each one once, as they first come; and for each scenario, which of those it has."""
    count = len(timelines)
    if count and timelines[0] is timelines[-1] and timelines.count(timelines[0]) == count:
        return [timelines[0]], np.zeros(count, dtype=np.int64)
    numbers = {timeline: number for number, timeline in enumerate(dict.fromkeys(timelines))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, timelines), np.int64, count)


def _with_events(
    uneventful: Timeline, events: Sequence[Event], t_end_s: float, origin_s: float = 0.0
) -> Timeline:
    timeline, grid = _copied(uneventful), uneventful.grid
    networks, healthy = [*uneventful.networks], uneventful.before_events.state
    previous = networks[0].state
    faults: list[Fault] = []
    changes = _changes(events, t_end_s)
    if origin_s:
        changes = [(max(round(s - origin_s, TIME_DECIMALS), 0), k, c) for s, k, c in changes]
    for following, (time_s, index, clears) in enumerate(changes, 1):
        event = events[index]
        try:
            healthy = apply_event(grid, healthy, event)
        except InputError as error:
            raise error.within(f"events[{index}]") from None
        if event.type == "fault":
            (faults.remove if clears else faults.append)(event)
        if following < len(changes) and changes[following][0] == time_s:
            continue
        previous = _changed(timeline, previous, healthy, time_s)
        if timeline.islanding is None:  # later events are still checked, but never happen
            if time_s == 0:
                networks.pop()
            state = with_faults(grid, previous, faults) if faults else previous
            networks.append(Network(time_s, state))
    timeline.networks = tuple(networks)
    return timeline


def _copied(own: Timeline) -> Timeline:
    """`dataclasses.replace` takes five times as long."""
    splits = own.cut_off_sources, own.first_split
    return Timeline(
        own.grid, own.before_events, own.networks, own.islanding, own.matrix_changed, *splits
    )


def _changed(
    timeline: Timeline, before: SwitchingState, switched: SwitchingState, time_s: float
) -> SwitchingState:
    """`switched` without the plants that are cut off by now. Notes any split in `timeline`."""
    grid, lost = timeline.grid, timeline.cut_off_sources
    state = without_sources(grid, switched, lost) if lost else switched
    if timeline.islanding or state.islands is before.islands:
        return state
    if found := state.base.switched.get(key := (id(before), id(state))):
        split: _Split | None = found[1]
    else:
        split = _split(grid, before, state)
        remember(grid, key, split, before, state)
    if split is None:
        return state
    islanding = Islanding(time_s, split.detail)
    timeline.first_split = timeline.first_split or islanding
    if split.remaining is None:
        timeline.islanding = islanding
        return state
    timeline.cut_off_sources += split.plants
    return split.remaining


def _split(grid: Grid, before: SwitchingState, after: SwitchingState) -> _Split | None:
    """If the change splits the supply."""
    if not (apart := _cut_off(before, after)):
        return None
    buses = some_of([grid.bus_ids[row] for row in apart])
    plants = tuple(plants_cut_off(grid, before, after))
    remaining = without_sources(grid, after, plants)
    detail = f"The supply at bus {buses} is cut off from the rest."
    return _Split(detail, plants, None if _cut_off(before, remaining) else remaining)


def _cut_off(before: SwitchingState, after: SwitchingState) -> list[int]:
    return after.base.forest.cut_off(before.islands, after.islands, after.tripped_rows)


def _changes(events: Sequence[Event], t_end_s: float) -> list[tuple[float, int, bool]]:
    """(time, index of the event, whether a fault clears), by time and then as listed."""
    changes = []
    for index, event in enumerate(events):
        at_s = round(event.at_s, TIME_DECIMALS)
        if at_s > t_end_s:
            raise InputError(
                f"events[{index}].at_s",
                f"{at_s:g} s is after the end at {t_end_s:g} s; raise t_end_s or drop the event.",
            )
        changes.append((at_s, index, False))
        if event.type == "fault" and (clear_s := round(event.clear_s, TIME_DECIMALS)) <= t_end_s:
            changes.append((clear_s, index, True))
    changes.sort()
    return changes
