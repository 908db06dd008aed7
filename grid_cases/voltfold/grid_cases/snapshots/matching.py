"""A snapshot from a solved case of the same network, whose elements are matched with the grid's."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.limit import MAX_BUSES, Limit
from voltfold.grid_cases.network.elements import Branch, DcLine, Source, in_any_order
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import Link
from voltfold.grid_cases.snapshots.operating_point import (
    about_changes,
    at_rest,
    running_outputs_mva,
    unit_outputs_mva,
    with_demand,
    with_outputs,
)

# A tap changer or a series capacitor does less to a branch's admittance.
LARGEST_BRANCH_FACTOR = 1.5
SAME_BRANCH = 1e-4  # as a share: files round their figures
MOST_MISSING_SHARE, MOST_MISSING_ANYWAY = 0.2, 2  # of the grid's buses


def read_snapshot(grid: Grid, content: bytes, buses: Limit = MAX_BUSES) -> Grid:
    """From a case file in any format that is read."""
    # Only what the loads draw is taken, so no model or break of the file's should refuse it.
    case = import_grid(
        grid.name,
        content,
        frequency_hz=None if grid.frequency_assumed else grid.frequency_hz,
        load_model="impedance",
        load_break_pu=0,
        buses=buses,
    )
    return snapshot_of(grid, case)


def snapshot_of(grid: Grid, case: Grid, field: str = "file") -> Grid:
    """`case` may be a snapshot itself. What it lacks of the grid is out of service."""
    match = _Match(grid, case)
    match.buses()
    branches, sources = match.branches(), match.sources()
    if match.differences:
        raise InputError(
            field,
            f"is no operating point of grid {grid.name!r}. {' '.join(match.differences)} To use"
            " it, import it as a grid of its own.",
        )
    snapshot = replace(
        grid,
        branches=branches,
        sources=sources,
        shunts_pu=match.by_row(case.shunts_pu * match.scale) + match.stubs_pu,
        operating_point=match.by_row(case.operating_point),
        dc_lines=tuple(
            DcLine(
                line.id,
                line.buses,
                (line.drawn_pu[0] * match.scale, line.drawn_pu[1] * match.scale),
            )
            for line in case.dc_lines
        ),
        swing_buses=tuple(bus for bus in case.swing_buses if bus in grid.bus_rows),
    )
    snapshot = at_rest(
        with_demand(grid, snapshot, match.by_row(case.demand_pu * match.scale)), field
    )
    changed = about("Branches with another tap or impedance", match.changed_branches)
    return snapshot.changed(report=(*about_changes(grid, snapshot), *changed))


@dataclass
class _Match:
    grid: Grid
    case: Grid
    differences: list[str] = field(default_factory=list)  # that no snapshot can have
    changed_branches: list[str] = field(default_factory=list)
    rows: dict[int, int] = field(default_factory=dict)  # the grid's, by the case's

    def __post_init__(self) -> None:
        self.scale = self.case.base_mva / self.grid.base_mva
        self.stubs_pu = np.zeros(self.grid.size, dtype=complex)  # of open branches that it lacks

    def by_row(self, values: Complexes) -> Complexes:
        own = np.zeros(self.grid.size, dtype=complex)
        own[list(self.rows.values())] = values[list(self.rows)]
        return own

    def buses(self) -> None:
        grid, case = self.grid, self.case
        theirs: dict[int, int] = {}
        unknown, joined, split = [], [], []
        for bus, row in case.bus_rows.items():
            if (own := grid.bus_rows.get(bus)) is None:
                unknown.append(bus)
            elif self.rows.setdefault(row, own) != own:
                joined.append(f"{bus} with {case.bus_ids[row]}")
            elif theirs.setdefault(own, row) != row:
                split.append(f"{bus} from {grid.bus_ids[own]}")
        missing = [bus for row, bus in enumerate(grid.bus_ids) if row not in theirs]
        is_other = len(missing) > max(MOST_MISSING_ANYWAY, MOST_MISSING_SHARE * grid.size)
        ours, given = ({grid.bus_rows.get(bus) for bus in each.slacks} for each in (grid, case))
        self.differences += [
            *about("Buses that the grid lacks", unknown),
            *about("Buses of the grid that it lacks", missing * is_other),
            *about("Buses that a switch joins, which is open in the grid", joined),
            *about("Buses that a switch separates, which is closed in the grid", split),
            *about(
                "Buses that are an infinite bus in only one of the two",
                sorted(grid.bus_ids[row] for row in ours ^ given if row is not None),
            ),
        ]

    def branches(self) -> tuple[Branch, ...]:
        """By their ends. A MATPOWER id is only a row number, and other formats have other ids."""
        grid, between = self.grid, defaultdict[Link, list[int]](list)
        # Most are the grid's own, in their own place. No other could match those better.
        pairs = enumerate(zip(grid.branches, self.case.branches, strict=False))
        found = {k: own for k, (own, given) in pairs if own == given and self.scale == 1}
        for index, (start, end) in enumerate(grid.branch_rows.tolist()):
            if index not in found:
                between[min(start, end), max(start, end)].append(index)
        candidates = []
        for number, ends in enumerate(self.case.branch_rows.tolist()):
            if number in found:
                continue
            start, end = (self.rows.get(row, -1) for row in ends)
            for index in between.get((min(start, end), max(start, end)), ()):
                own = grid.branches[index]
                given = _scaled(
                    self.case.branches[number], self.scale, start != grid.branch_rows[index, 0]
                )
                ratio = abs(given.admittance_pu[1] / own.admittance_pu[1])
                factor, other_id = (
                    max(ratio, 1 / ratio),
                    in_any_order(given.id) != in_any_order(own.id),
                )
                rank = factor > LARGEST_BRANCH_FACTOR, other_id, not given.in_service, factor
                candidates.append((rank, number, index, given))
        taken, unlike = set(found), []
        for (is_unlike, *_), number, index, given in sorted(candidates, key=lambda c: c[:3]):
            if number not in taken and index not in found:
                taken.add(number)
                found[index] = given
                unlike += [grid.branches[index].id] * is_unlike
        self._unmatched([b for number, b in enumerate(self.case.branches) if number not in taken])
        self.differences += about("Branches whose impedance is far from the grid's", unlike)
        return tuple(self._as_given(own, found.get(k)) for k, own in enumerate(grid.branches))

    def _unmatched(self, branches: list[Branch]) -> None:
        closed = (f"{b.id} ({b.from_bus} to {b.to_bus})" for b in branches if b.in_service)
        self.differences += about("Branches that the grid lacks", closed)
        for branch in branches:
            for bus, stub_pu in zip(
                (branch.from_bus, branch.to_bus), branch.open_shunts_pu, strict=True
            ):
                if bus in self.grid.bus_rows:
                    self.stubs_pu[self.grid.bus_rows[bus]] += stub_pu * self.scale

    def _as_given(self, own: Branch, given: Branch | None) -> Branch:
        if given is own:
            return own
        if given is None:
            return replace(own, in_service=False, open_shunts_pu=(0j, 0j))
        if abs(given.admittance_pu[1] / own.admittance_pu[1] - 1) > SAME_BRANCH:
            self.changed_branches.append(own.id)
        return replace(
            own,
            admittance_pu=given.admittance_pu,
            in_service=given.in_service,
            open_shunts_pu=given.open_shunts_pu,
            ratings_mva=given.ratings_mva or own.ratings_mva,  # they change with the season
        )

    def sources(self) -> tuple[Source, ...]:
        grid, case = self.grid, self.case
        ours = {row: index for index, row in enumerate(grid.source_rows.tolist())}
        outputs: dict[int, dict[str, complex]] = {}
        unseen, regrouped = [], []
        for number, row in enumerate(case.source_rows.tolist()):
            given, index = case.sources[number], ours.get(self.rows.get(row, -1))
            running = running_outputs_mva(case, number)
            if index is None:
                unseen += [f"{given.grid_bus}:{id}" for id in running]
            elif _name_their_units(own := grid.sources[index], given):
                unseen += [f"{given.grid_bus}:{id}" for id in running if id not in own.unit_shares]
                outputs[index] = running
            elif running:
                outputs[index] = unit_outputs_mva(grid, index)
                count = given.merged or len(running)
                if (known := own.merged or len(own.unit_shares)) != count and (
                    own.merged or known > 1
                ):
                    regrouped.append(f"{own.bus} has {count}, not {known}")
        self.differences += [
            *about("Units that the grid lacks, so that no model has seen them", unseen),
            *about(
                "Buses with another number of generators in service, which the file does not tell"
                " apart by id",
                regrouped,
            ),
        ]
        return tuple(with_outputs(own, outputs.get(k, {})) for k, own in enumerate(grid.sources))


def _name_their_units(own: Source, given: Source) -> bool:
    """Both alike. MATPOWER's and pandapower's generators on one bus are merged, and have no ids."""
    alike = own.merged == given.merged and own.unit_shares.keys() == given.unit_shares.keys()
    return alike or not (own.merged or given.merged)


def _scaled(branch: Branch, scale: float, reverse: bool) -> Branch:
    order = -1 if reverse else 1
    y_ff, y_ft, y_tf, y_tt = (y * scale for y in branch.admittance_pu[::order])
    at_from, at_to = (y * scale for y in branch.open_shunts_pu[::order])
    return replace(branch, admittance_pu=(y_ff, y_ft, y_tf, y_tt), open_shunts_pu=(at_from, at_to))
