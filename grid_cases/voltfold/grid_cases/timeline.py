"""Turns a scenario's matrix and events into the networks that an engine runs through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.events import TIME_DECIMALS, Event, Fault
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.network import Network, with_matrix
from voltfold.grid_cases.scenario import Scenario
from voltfold.grid_cases.switching import apply_event, with_faults
from voltfold.grid_cases.wording import some_of


@dataclass(frozen=True)
class Islanding:
    at_s: float
    detail: str


@dataclass(frozen=True, eq=False)
class Timeline:
    before_events: Network  # what the starting voltages refer to
    networks: tuple[Network, ...]  # from t = 0, after any event there, up to any islanding
    islanding: Islanding | None
    matrix_changed: bool

    @property
    def first_change_s(self) -> float:
        if self.matrix_changed or self.networks[0] is not self.before_events:
            return 0.0
        return self.networks[1].start_s if len(self.networks) > 1 else np.inf

    @cached_property
    def dead_rows(self) -> Indices:
        """Buses that are dead at any time."""
        return np.flatnonzero(np.any([network.dead for network in self.networks], axis=0))


def build_timelines(grid: Grid, scenarios: Sequence[Scenario], t_end_s: float) -> list[Timeline]:
    """Scenarios with the same matrix object and equal events share one timeline."""
    intact = Network.intact(grid)
    known: dict[tuple[int, tuple[Event, ...]], Timeline] = {}
    timelines = []
    for index, scenario in enumerate(scenarios):
        key = id(scenario.admittance), scenario.events
        if key not in known:
            try:
                known[key] = _timeline(grid, intact, scenario, t_end_s)
            except InputError as error:
                raise error.within(f"scenarios[{index}]") from None
        timelines.append(known[key])
    return timelines


def _timeline(grid: Grid, intact: Network, scenario: Scenario, t_end_s: float) -> Timeline:
    given = (
        intact if scenario.admittance is None else with_matrix(grid, intact, scenario.admittance)
    )
    healthy, islanding = _follow_topology(grid, intact, given)
    before_events = healthy
    networks = {0.0: healthy}
    faults: list[Fault] = []
    for time_s, changes in groupby(_changes(scenario.events, t_end_s), key=lambda c: c[0]):
        previous = healthy
        for _, index, clears in changes:
            event = scenario.events[index]
            try:
                healthy = apply_event(grid, healthy, event)
            except InputError as error:
                raise error.within(f"events[{index}]") from None
            if isinstance(event, Fault):
                (faults.remove if clears else faults.append)(event)
        healthy, split = _follow_topology(grid, previous, healthy, time_s)
        islanding = islanding or split
        if islanding is None:  # later events are still checked, but never happen
            networks[time_s] = replace(with_faults(grid, healthy, faults), start_s=time_s)
    return Timeline(before_events, tuple(networks.values()), islanding, given is not intact)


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
        if isinstance(event, Fault) and round(event.clear_s, TIME_DECIMALS) <= t_end_s:
            changes.append((round(event.clear_s, TIME_DECIMALS), index, True))
    return sorted(changes)


def _follow_topology(
    grid: Grid, before: Network, after: Network, time_s: float = 0.0
) -> tuple[Network, Islanding | None]:
    """`after` with its dead buses marked, and the islanding if the change splits the supply."""
    if after.admittance_values is before.admittance_values and after.online is before.online:
        return after, None
    supply = np.r_[grid.slack_rows, grid.source_rows[after.online]]
    was, now = before.islands[supply], after.islands[supply]
    supplied = np.zeros(grid.size, dtype=bool)
    supplied[now] = True
    dead = ~supplied[after.islands]
    marked = after if np.array_equal(dead, after.dead) else replace(after, dead=dead)
    for island in set(was.tolist()):
        parts = now[was == island]
        if (parts != parts[0]).any():
            apart = supply[was == island][parts != np.bincount(parts).argmax()]
            buses = some_of([grid.bus_ids[row] for row in apart])
            return marked, Islanding(time_s, f"The supply at bus {buses} is cut off from the rest.")
    return marked, None
