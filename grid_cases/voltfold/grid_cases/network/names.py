"""The names that a grid's file gives its buses and branches, beside their ids."""

import re

from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.network.grid import Grid

_ID = r"\w+(?:[:-]\w+)*"
_MENTION = re.compile(rf"\b(bus|unit|branch) ({_ID}(?:, {_ID})*)")


def bus_name(grid: Grid, id: str) -> str | None:
    """Also of a unit, as `BUS:ID`, which goes by its bus's. None if it says no more than the id."""
    bus = id if id in grid.bus_labels else id.partition(":")[0]
    name = grid.bus_labels[bus].name if bus in grid.bus_labels else None
    return None if name == bus else name


def terminals(parts: list[Branch]) -> list[str]:
    """Of a branch, or of a transformer's windings without the star point that they share."""
    ends = [bus for branch in parts for bus in (branch.from_bus, branch.to_bus)]
    return [bus for bus in dict.fromkeys(ends) if len(parts) == 1 or ends.count(bus) == 1]


def branch_name(grid: Grid, parts: list[Branch]) -> str | None:
    """Its own, or else those of its ends."""
    names = {bus: bus_name(grid, bus) for bus in terminals(parts)}
    between = " - ".join(name or bus for bus, name in names.items())
    return parts[0].name or (between if any(names.values()) else None)


def name_of(grid: Grid, kind: str, id: str) -> str | None:
    """`kind` is `branch`, `bus` or `unit`."""
    if kind != "branch":
        return bus_name(grid, id)
    parts = [grid.branches[k] for k in grid.find_branches(id)]
    return branch_name(grid, parts) if parts else None


def with_names(grid: Grid, text: str) -> str:
    """A name in brackets follows each id that comes after the word bus, unit or branch."""

    def named(mention: re.Match[str]) -> str:
        kind, ids = mention[1], mention[2].split(", ")
        shown = (f"{id} ({name})" if (name := name_of(grid, kind, id)) else id for id in ids)
        return f"{kind} {', '.join(shown)}"

    return _MENTION.sub(named, text)
