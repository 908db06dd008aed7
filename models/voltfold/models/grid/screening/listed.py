"""The contingencies of a user's own list, at one operating point."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from voltfold.grid_cases.contingency_lists.entries import Entry, refusal
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.grid_cases.text import LONGEST_WORD, quotable, storable
from voltfold.models.grid.screening.contingencies import Contingency, FaultSettings, cleared_faults
from voltfold.models.grid.simulation.rollouts import check_unit_trips


class Listed(NamedTuple):
    contingencies: list[Contingency]
    left_out: dict[int, str]  # why, by the entry's place in the list


def listed_contingencies(
    grid: Grid, units: UnitSet, entries: Sequence[Entry], fault: FaultSettings | None
) -> Listed:
    """An entry is simulated whole or not at all.

    With a `fault`, one at each end of an entry's first branch comes first, and the entry clears it.
    """
    found, faults = Listed([], {}), defaultdict(list)
    for each in cleared_faults(grid, units.source_impedance_pu, fault) if fault else ():
        faults[next(e.branch for e in each.events if isinstance(e, TripBranch))].append(each)
    for place, entry in enumerate(entries):
        try:
            events = _events(grid, units, entry)
        except InputError as error:
            found.left_out[place] = quotable(error.problem[:1].upper() + error.problem[1:])
            continue
        name = storable(entry.name[:LONGEST_WORD])
        first = next((event.branch for event in events if isinstance(event, TripBranch)), None)
        own = faults[grid.branches[grid.find_branches(first)[0]].element] if first else []
        if fault and own:
            found.contingencies.extend(
                _clearing(name, events, each, fault.duration_s) for each in own
            )
        else:
            found.contingencies.append(Contingency(name, events))
    return found


def _events(grid: Grid, units: UnitSet, entry: Entry) -> tuple[Event, ...]:
    if not entry.actions:
        raise refusal("It names no element.")
    events = tuple(dict.fromkeys(event for action in entry.actions for event in action(grid)))
    if not events:
        raise refusal("It changes nothing, as its elements are in that state already.")
    timelines = build_timelines(grid, [Scenario(events=events)], 1.0)
    check_unit_trips(units, timelines, timelines)
    return events


def _clearing(
    name: str, events: Sequence[Event], fault: Contingency, clear_s: float
) -> Contingency:
    at_once = [event for event in fault.events if event.at_s == 0]
    later = (e.model_copy(update={"at_s": clear_s}) for e in events if e not in at_once)
    return Contingency(f"{name}: {fault.name}", (*at_once, *later))
