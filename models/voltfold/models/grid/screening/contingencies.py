"""The standard lists of contingencies. All begin at t = 0."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, overload

import numpy as np
from pydantic import Field

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import branch_name, terminals, with_names
from voltfold.grid_cases.scenarios.events import Event, Fault, Impedance, TripBranch, TripSource
from voltfold.grid_cases.scenarios.switching import BOLTED_BELOW_PU
from voltfold.grid_cases.strict import Strict

Elements = Literal["all", "branches", "sources"]


class Contingency(NamedTuple):
    name: str
    events: tuple[Event, ...]


class FaultSettings(Strict):
    """With no impedance the fault is bolted."""

    duration_s: Annotated[float, Field(ge=1e-3, le=10)] = 0.1
    r_pu: Impedance = 0.0
    x_pu: Impedance = 0.0


def outages(
    grid: Grid, elements: Elements = "all", units: UnitSet | None = None
) -> list[Contingency]:
    """N-1: each branch in service, then each unit. By default the units are the grid's own."""
    found = []
    if elements != "sources":
        found += [
            Contingency(f"Trip {_described(grid, name, parts)}", (TripBranch(at_s=0, branch=name),))
            for name, parts in _switchable(grid).items()
        ]
    if elements != "branches":
        units = grid.with_set_points(units) if units else grid.units
        ids: Sequence[str | None]
        counts = Counter(unit.bus for unit in units.units)
        for unit, source in zip(units.units, units.source.tolist(), strict=True):
            own = grid.sources[source]
            if counts[unit.bus] == 1:
                name, ids = f"source at bus {unit.bus}", [None] * own.in_service
            else:  # one of a model's units may stand for several of the grid's
                name = f"unit {unit.name}"
                ids = [id for id in unit.id.split() if id not in own.units_out]
            if ids:
                trips = (TripSource(at_s=0, bus=unit.bus, unit=id) for id in ids)
                found.append(Contingency(with_names(grid, f"Trip {name}"), tuple(trips)))
    return found


class Pairs(Sequence[Contingency]):
    """N-2. Made on demand, as a large grid has millions."""

    def __init__(self, singles: Sequence[Contingency]) -> None:
        self._singles = singles

    def __len__(self) -> int:
        return math.comb(len(self._singles), 2)

    @overload
    def __getitem__(self, index: int) -> Contingency: ...
    @overload
    def __getitem__(self, index: slice) -> list[Contingency]: ...
    def __getitem__(self, index: int | slice) -> Contingency | list[Contingency]:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[k] for k in place]
        later = (1 + math.isqrt(1 + 8 * place)) // 2
        one, other = self._singles[place - math.comb(later, 2)], self._singles[later]
        name = f"{one.name} and {other.name.removeprefix('Trip ')}"
        return Contingency(name, one.events + other.events)


def cleared_faults(
    grid: Grid, source_impedance_pu: Complexes, settings: FaultSettings
) -> list[Contingency]:
    """A fault at each end of each branch, cleared by that branch's trip.

    An ideal source cannot be shorted, so a bolted fault leaves such an end out. If that leaves no
    end, the fault is in the middle of the branch.
    """
    ideal = (source_impedance_pu == 0) & np.array([s.in_service for s in grid.sources], dtype=bool)
    held = {*grid.slack_rows.tolist(), *grid.source_rows[ideal].tolist()}
    bolted = abs(complex(settings.r_pu, settings.x_pu)) < BOLTED_BELOW_PU
    clear_s, found = settings.duration_s, []
    for name, parts in _switchable(grid).items():
        label, trip = _described(grid, name, parts), TripBranch(at_s=clear_s, branch=name)
        ends = [bus for bus in terminals(parts) if not (bolted and grid.bus_rows[bus] in held)]
        for bus in ends:
            fault = Fault(at_s=0, clear_s=clear_s, bus=bus, r_pu=settings.r_pu, x_pu=settings.x_pu)
            place = with_names(grid, f"bus {bus}")
            found.append(Contingency(f"Fault on {label} at {place}", (fault, trip)))
        if not ends:
            found.append(
                Contingency(f"Fault halfway along {label}", _halfway(name, parts, clear_s))
            )
    return found


def _halfway(name: str, parts: list[Branch], clear_s: float) -> tuple[Event, ...]:
    """Shorted in the middle, a branch joins nothing, and each half ties its end to ground."""
    half = -0.5 / parts[0].admittance_pu[1]
    r_pu, x_pu = abs(half.real), abs(half.imag)
    faults = (
        Fault(at_s=0, clear_s=clear_s, bus=bus, r_pu=r_pu, x_pu=x_pu) for bus in terminals(parts)
    )
    return TripBranch(at_s=0, branch=name), *faults


def _switchable(grid: Grid) -> dict[str, list[Branch]]:
    """A three-winding transformer trips as one."""
    groups: dict[str, list[Branch]] = {}
    dead = {bus for bus, row in grid.bus_rows.items() if grid.operating_point[row] == 0}
    for branch in grid.branches:
        if branch.in_service and branch.from_bus not in dead:
            groups.setdefault(branch.element, []).append(branch)
    return groups


def _described(grid: Grid, id: str, parts: list[Branch]) -> str:
    ends = "-".join(terminals(parts))
    details = [ends] * (not id.startswith(f"{ends}-")) + [branch_name(grid, parts) or ""]
    shown = ", ".join(filter(None, details))
    return f"branch {id} ({shown})" if shown else f"branch {id}"
