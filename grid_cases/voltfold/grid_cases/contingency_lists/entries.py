"""What all kinds of list come to: named entries, whose actions become events on a grid.

An action gives no event for what is out of service already, and raises `InputError` if it cannot be
simulated. All events are at t = 0.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import terminals
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Event,
    LoadStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.text import quotable
from voltfold.grid_cases.wording import some_of

FIELD = "contingency_list"
_WITH_BASE_KV = re.compile(r"\s+[\d.]+$")  # as PSS/E extends a bus's name

Action = Callable[[Grid], list[Event]]


class Entry(NamedTuple):
    name: str
    line: int
    actions: list[Action]


class ContingencyList(NamedTuple):
    entries: list[Entry]
    remarks: list[str]  # on what it states beside them, and how that was taken


def refusal(problem: str) -> InputError:
    return InputError(FIELD, quotable(problem))


def unsupported(why: str) -> Action:
    def fail(_: Grid) -> list[Event]:
        raise refusal(why)

    return fail


def bus_of(grid: Grid, given: str) -> str:
    """By its id, or else by its name, which the base voltage may follow."""
    if given in grid.bus_rows:
        return given
    for name in (given, _WITH_BASE_KV.sub("", given)):
        labels = {bus: label for bus, label in grid.bus_labels.items() if _same(label.name, name)}
        if name != given:
            base_kv = given.removeprefix(name).strip().rstrip(".")
            labels = {bus: own for bus, own in labels.items() if _is_at(own.base_kv, base_kv)}
        if len(found := [bus for bus in labels if bus in grid.bus_rows]) == 1:
            return found[0]
        if found:
            raise refusal(f"The name {given!r} is that of the buses {some_of(found)}.")
    raise refusal(f"The grid has no energised bus {given!r}.")


def _same(name: str | None, given: str) -> bool:
    return name is not None and name.casefold().split() == given.casefold().split()


def _is_at(base_kv: float | None, given: str) -> bool:
    return given.count(".") < 2 and bool(given) and abs((base_kv or 0) - float(given)) < 0.051


def _switched(parts: Sequence[Branch], id: str, close: bool) -> list[Event]:
    if all(branch.in_service == close for branch in parts):
        return []
    return [CloseBranch(at_s=0, branch=id) if close else TripBranch(at_s=0, branch=id)]


def switch_branch(*spellings: str, close: bool = False) -> Action:
    """By the first of these that is an id, or else a name."""

    def events(grid: Grid) -> list[Event]:
        places = next(filter(None, map(grid.find_branches, spellings)), None)
        parts = [grid.branches[k] for k in places or ()]
        parts = parts or [b for b in grid.branches if _same(b.name, spellings[0])]
        if not parts:
            raise refusal(f"The grid has no branch {spellings[0]!r}.")
        if len(elements := dict.fromkeys(branch.element for branch in parts)) > 1:
            raise refusal(f"The name {spellings[0]!r} is that of the branches {some_of(elements)}.")
        return _switched(parts, parts[0].element if len(parts) > 1 else parts[0].id, close)

    return events


def switch_between(
    ends: Sequence[str], circuit: str | None, *, close: bool = False, first_winding: bool = False
) -> Action:
    """Where the grid's file has no circuit ids, parallel branches count from 1 in its order."""

    def events(grid: Grid) -> list[Event]:
        buses = [bus_of(grid, bus) for bus in ends]
        between = f"between the buses {', '.join(buses)}"
        found = grid.elements_between.get(frozenset(buses), {})
        ids = {
            id: id.split("-", len(buses))[-1].upper() for id in found if id.count("-") >= len(buses)
        }
        circuits = {ids.get(id, str(number)): id for number, id in enumerate(found, start=1)}
        if not circuits:
            raise refusal(f"The grid has no branch {between}.")
        own = circuit.upper() if circuit else next(iter(circuits)) if len(circuits) == 1 else None
        if own not in circuits:
            lacks = f"no circuit {circuit!r}" if circuit else "several circuits"
            raise refusal(f"The grid has {lacks} {between}; name one of {some_of(circuits)}.")
        id, parts = circuits[own], found[circuits[own]]
        if first_winding:
            parts = [branch for branch in parts if buses[0] in terminals([branch])]
        return _switched(parts, parts[0].id if first_winding else id, close)

    return events


def trip_unit(bus: str, id: str | None) -> Action:
    """Without an id, all of the bus's."""

    def events(grid: Grid) -> list[Event]:
        own = bus_of(grid, bus)
        if grid.bus_rows[own] in grid.slack_rows:
            raise refusal(f"Bus {own} is an infinite bus, which cannot trip.")
        if id and (merged := grid.sources[grid.units_at(own, None)[0][0]].merged):
            if merged > 1:
                raise refusal(
                    f"The {merged} generators at bus {own} were merged into one source, so one of"
                    " them cannot trip alone. Import the grid from a RAW file."
                )
            return trip_unit(own, None)(grid)
        units = grid.units_at(own, id)
        if all(each in grid.sources[k].units_out for k, each in units):
            return []
        is_whole = len(units) == len(grid.units_at(own, None))
        return [TripSource(at_s=0, bus=own, unit=None if is_whole else units[0][1])]

    return events


def disconnect_bus(bus: str) -> Action:
    def events(grid: Grid) -> list[Event]:
        row = grid.bus_rows[own := bus_of(grid, bus)]
        if grid.operating_point[row] == 0:
            return []
        at_bus = ((grid.branch_rows == row).any(axis=1) & grid.in_service).nonzero()[0]
        trips: list[Event] = [TripBranch(at_s=0, branch=grid.branches[k].id) for k in at_bus]
        return trips + (trip_unit(own, None)(grid) if row in grid.source_rows else [])

    return events


def change_load(bus: str, changed: Callable[[complex], complex]) -> Action:
    """`changed` takes what the bus draws, in MVA."""

    def events(grid: Grid) -> list[Event]:
        own = bus_of(grid, bus)
        drawn_mva = complex(grid.demand_pu[grid.bus_rows[own]]) * grid.base_mva
        if not abs(step_mva := changed(drawn_mva) - drawn_mva) < 1e9:
            raise refusal(f"The change of the load at bus {own} is out of range.")
        step = LoadStep(
            at_s=0, bus=own, dp_mw=round(step_mva.real, 6), dq_mvar=round(step_mva.imag, 6)
        )
        return [step] if step.dp_mw or step.dq_mvar else []

    return events


def at_power_factor(drawn_mva: complex, p_mw: float) -> complex:
    return drawn_mva * p_mw / drawn_mva.real if drawn_mva.real else complex(p_mw)
