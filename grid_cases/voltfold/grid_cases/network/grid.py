"""A grid at its operating point. Everything is per unit on `base_mva` and indexed by matrix row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import coo_array, csr_array

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.unit import Plant, Unit, units_of
from voltfold.grid_cases.devices.unit_set import Sharing, Terminals, UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import (
    INTERNAL,
    STAR,
    Branch,
    BusLabel,
    DcLine,
    Source,
    UnitKey,
    in_any_order,
)
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.grid_cases.wording import some_of

_MOVED: "WeakKeyDictionary[Grid, WeakKeyDictionary[UnitSet, UnitSet]]" = WeakKeyDictionary()
_BESIDE_THE_MATRIX = {"loads", "sources", "operating_point", "dc_lines", "report", "swing_buses"}
_OF_THE_MATRIX = "branch_rows", "in_service", "pattern", "admittance_values", "admittance"


@dataclass(frozen=True, eq=False)
class Grid:
    """A *snapshot* is one too, with the rows, branches and sources of the grid that it is of."""

    name: str
    base_mva: float
    frequency_hz: float
    bus_ids: tuple[str, ...]  # one per row
    bus_rows: Mapping[str, int]  # every energised bus; those joined by switches share a row
    branches: tuple[Branch, ...]
    shunts_pu: Complexes  # (bus,) admittance to ground
    loads: Loads
    sources: tuple[Source, ...]  # in row order; none on a slack's row
    slacks: tuple[str, ...]  # infinite buses
    operating_point: Complexes  # (bus,) voltages
    report: tuple[str, ...] = ()  # what an import merged, dropped or assumed
    frequency_assumed: bool = False  # neither the file nor the user stated it
    dc_lines: tuple[DcLine, ...] = ()
    bus_labels: Mapping[str, BusLabel] = field(default_factory=dict)  # by bus; a bus may have none
    swing_buses: tuple[str, ...] = ()  # sources that balanced the file's power flow
    # Of a MATPOWER case, whose change tables go by row: the bus in each row of `bus` and of `gen`.
    # It is "" for a row of `gen` that is no generator in service.
    table_rows: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Of a snapshot from voltages: in place of the matrix of its branches and shunts.
    given_admittance: coo_array | None = None

    @property
    def size(self) -> int:
        return len(self.bus_ids)

    @property
    def dynamics_assumed(self) -> bool:
        return any(source.assumed for source in self.sources)

    def changed(self, **fields: Any) -> "Grid":
        """Like `replace`. It keeps the matrix and its indices, unless one of `fields` is theirs."""
        grid = replace(self, **fields)
        if fields.keys() <= _BESIDE_THE_MATRIX:
            vars(grid).update(
                {name: v for name in _OF_THE_MATRIX if (v := vars(self).get(name)) is not None}
            )
        return grid

    def require_frequency(self, needed_by: str) -> None:
        if self.frequency_assumed:
            raise InputError(
                "frequency_hz",
                f"is required for {needed_by}. The file of this grid states no frequency, so its"
                f" {self.frequency_hz:g} Hz is a guess. Import the file with frequency_hz set to 50"
                " or 60 (--frequency-hz on the command line), under a name that is free.",
            )

    def row_of(self, bus: str, field: str) -> int:
        if bus not in self.bus_rows:
            raise InputError(
                field, f"grid {self.name!r} has no energised bus {bus!r}; see its bus_rows."
            )
        return self.bus_rows[bus]

    def source_at(self, bus: str, field: str) -> int:
        found = self._source_index.get(self.row_of(bus, field))
        if found is None:
            kind = self.bus_kinds[self.bus_rows[bus]]
            raise InputError(field, f"bus {bus!r} is a {kind} bus, not a source; see bus_kinds.")
        return found

    def units_at(self, bus: str, id: str | None) -> list[UnitKey]:
        """The one with this id, or else all; those behind a step-up transformer too."""
        if (row := self.row_of(bus, "bus")) not in self._units_by_row:
            self.source_at(bus, "bus")  # raises, and says what the bus is
        units = self._units_by_row[row]
        if id is None:
            return units
        for spelling in (id, id.strip().upper()):
            if found := [unit for unit in units if unit[1] == spelling]:
                return found
        known = some_of(own for _, own in units)
        raise InputError("unit", f"bus {bus!r} has no unit {id!r} in service; it has {known}.")

    @cached_property
    def _units_by_row(self) -> dict[int, list[UnitKey]]:
        by_row: dict[int, list[UnitKey]] = defaultdict(list)
        for index, source in enumerate(self.sources):
            for bus in dict.fromkeys((source.bus, source.grid_bus)):
                by_row[self.bus_rows[bus]] += [(index, id) for id in source.unit_shares]
        return dict(by_row)

    def branches_named(self, name: str, field: str) -> list[int]:
        """One branch, or all windings of a transformer."""
        if not (found := self.find_branches(name)):
            raise InputError(field, f"grid {self.name!r} has no branch {name!r}; see its branches.")
        return found

    @cached_property
    def elements_between(self) -> dict[frozenset[str], dict[str, list[Branch]]]:
        """By the buses that they join, and then by id: each branch, or transformer's windings."""
        elements, found = (
            defaultdict(list),
            defaultdict[frozenset[str], dict[str, list[Branch]]](dict),
        )
        for branch in self.branches:
            elements[branch.element].append(branch)
        for id, parts in elements.items():
            ends = (bus for branch in parts for bus in (branch.from_bus, branch.to_bus))
            found[frozenset(bus for bus in ends if not bus.endswith(STAR))][id] = parts
        return dict(found)

    def find_branches(self, name: str) -> list[int]:
        return self._branch_index.get(in_any_order(name), [])

    @cached_property
    def _branch_index(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, branch in enumerate(self.branches):
            for name in {branch.id, branch.element}:
                found.setdefault(in_any_order(name), []).append(index)
        return found

    @cached_property
    def _source_index(self) -> dict[int, int]:
        return {row: index for index, row in enumerate(self.source_rows.tolist())}

    @cached_property
    def source_rows(self) -> Indices:
        return np.array([self.bus_rows[source.bus] for source in self.sources], dtype=np.int64)

    @cached_property
    def slack_rows(self) -> Indices:
        return np.array([self.bus_rows[bus] for bus in self.slacks], dtype=np.int64)

    @cached_property
    def load_rows(self) -> Indices:
        """Rows with neither a source nor a slack, those that draw nothing included."""
        return np.setdiff1d(np.arange(self.size), np.r_[self.source_rows, self.slack_rows])

    @cached_property
    def is_internal(self) -> Flags:
        """(bus,) a point inside one of the file's elements, and none of its buses."""
        return np.array([bus.endswith(INTERNAL) for bus in self.bus_ids], dtype=bool)

    @cached_property
    def base_kv(self) -> Reals:
        """(bus,) NaN where the file states none."""
        labels = (self.bus_labels.get(bus, BusLabel()) for bus in self.bus_ids)
        return np.array([label.base_kv for label in labels], dtype=float)

    @cached_property
    def bus_kinds(self) -> list[str]:
        kinds = np.full(self.size, "load", dtype=object)
        kinds[self.source_rows], kinds[self.slack_rows] = "source", "slack"
        return list(kinds)

    @cached_property
    def branch_rows(self) -> Indices:
        """(branch, 2): from and to."""
        ends = [(self.bus_rows[b.from_bus], self.bus_rows[b.to_bus]) for b in self.branches]
        return np.array(ends, dtype=np.int64).reshape(-1, 2)

    @cached_property
    def branch_entries(self) -> tuple[Indices, Indices]:
        """Matrix rows and columns, each (branch, 4), in the order of `Branch.admittance_pu`."""
        return self.branch_rows[:, [0, 0, 1, 1]], self.branch_rows[:, [0, 1, 0, 1]]

    @cached_property
    def in_service(self) -> Flags:
        return np.array([branch.in_service for branch in self.branches], dtype=bool)

    @cached_property
    def pattern(self) -> Pattern:
        """Covers open branches too, so that closing one adds no entry."""
        own = Pattern.covering(self.size, self.branch_rows[:, 0], self.branch_rows[:, 1])
        given = self.given_admittance
        return own if given is None else own.including(given.row.astype(np.int64), given.col)

    @cached_property
    def admittance_values(self) -> Complexes:
        """The admittance matrix's entries on `pattern`."""
        if (given := self.given_admittance) is None:
            return self._values_of_elements
        return self.pattern.gather(given.row.astype(np.int64), given.col, given.data)

    @cached_property
    def branches_explain_matrix(self) -> bool:
        """Up to rounding and shunts. Otherwise their flows are not known."""
        between = self.pattern.rows != self.pattern.cols
        given, own = self.admittance_values[between], self._values_of_elements[between]
        return bool(np.allclose(given, own, rtol=1e-3, atol=0))

    @cached_property
    def _values_of_elements(self) -> Complexes:
        rows, cols = self.branch_entries
        diagonal = np.arange(self.size)
        entries = np.array([branch.initial_pu for branch in self.branches], dtype=complex)
        return self.pattern.gather(
            np.r_[rows.ravel(), diagonal],
            np.r_[cols.ravel(), diagonal],
            np.r_[entries.ravel(), self.shunts_pu],
        )

    @cached_property
    def admittance(self) -> csr_array:
        return self.pattern.matrix(self.admittance_values)

    @cached_property
    def converters_pu(self) -> Complexes:
        """(bus,) the part of the constant-power load that DC lines draw."""
        drawn_pu = np.zeros(self.size, dtype=complex)
        for line in self.dc_lines:
            np.add.at(drawn_pu, [self.bus_rows[bus] for bus in line.buses], line.drawn_pu)
        return drawn_pu

    @cached_property
    def demand_pu(self) -> Complexes:
        """(bus,) what the other loads draw at the operating point."""
        return self.loads.consumption_pu(np.abs(self.operating_point)) - self.converters_pu

    @cached_property
    def ratings_pu(self) -> Reals:
        return np.array([source.rating_pu for source in self.sources], dtype=float)

    @cached_property
    def source_power_pu(self) -> Complexes:
        """(source,) power into the grid at the operating point, a load on the same bus included."""
        v = self.operating_point
        power = v * np.conj(self.admittance @ v) + self.loads.consumption_pu(np.abs(v))
        return np.asarray(power[self.source_rows])

    @cached_property
    def follows_grid(self) -> Flags:
        """(source,) all its units are grid-following inverters."""
        devices = (source.device for source in self.sources)
        return np.array([device.follows_grid for device in devices], dtype=bool)

    @cached_property
    def unit_count(self) -> int:
        """Without assembling them, which takes long on a large grid."""
        devices = (source.device for source in self.sources)
        return sum(len(device.units) if isinstance(device, Plant) else 1 for device in devices)

    def assemble(self, units: Sequence[Unit]) -> UnitSet:
        """These in place of the sources' devices. They go by source, and each source has one."""
        source = np.array([self.source_at(unit.bus, "bus") for unit in units], dtype=np.int64)
        sharing = self._sharing(units, source) if self.has_units_out else None
        return UnitSet(units, source, self.terminals, self.frequency_hz, self.base_mva, sharing)

    def with_set_points(self, units: UnitSet) -> UnitSet:
        """A snapshot gives them to units that were assembled on its grid."""
        if units.operating_point is self.terminals:
            return units
        known = _MOVED.setdefault(self, WeakKeyDictionary())
        if units not in known:
            known[units] = units.moved(self.terminals, self._sharing(units.units, units.source))
        return known[units]

    def _sharing(self, units: Sequence[Unit], source: Indices) -> Sharing:
        """One of a model's units may stand for several of the grid's."""
        count, counts = len(units), np.bincount(source)
        sharing = Sharing(np.ones(count), np.zeros(count, complex), np.ones(count, dtype=bool))
        for k, index in enumerate(source.tolist()):
            own = self.sources[index]
            if counts[index] == 1:
                sharing.in_service[k] = own.in_service
                continue
            ids = units[k].id.split()
            parts = [u for u in units_of(own.bus, own.rating_pu, own.device) if u.id in ids]
            sharing.share[k] = sum(part.power_share for part in parts)
            sharing.offset_pu[k] = sum(part.power_offset_mva for part in parts) / self.base_mva
            sharing.in_service[k] = not set(ids).issubset(own.units_out)
        return sharing

    @cached_property
    def has_units_out(self) -> bool:
        return any(source.units_out for source in self.sources)

    @cached_property
    def live_voltages(self) -> Complexes:
        """The operating point, with 1 pu at a snapshot's dead buses: one can divide by these."""
        return np.where(self.operating_point == 0, 1, self.operating_point)

    @cached_property
    def terminals(self) -> Terminals:
        """At the operating point."""
        voltage = self.live_voltages[self.source_rows]
        return Terminals(voltage, np.conj(self.source_power_pu / voltage))

    @cached_property
    def units(self) -> UnitSet:
        """The stated or assumed devices. A learner must not read this."""
        each = (units_of(source.bus, source.rating_pu, source.device) for source in self.sources)
        return self.assemble([unit for units in each for unit in units])
