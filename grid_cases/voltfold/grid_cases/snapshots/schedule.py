"""What the sources are to do under a dispatch, and which of them balance its power flow."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import connected
from voltfold.grid_cases.snapshots.dispatch import Dispatch, SourceChange, units_named
from voltfold.grid_cases.snapshots.operating_point import (
    running_outputs_mva,
)
from voltfold.grid_cases.wording import some_of


@dataclass
class Schedule:
    """What the sources are to do. Each list and array is by source."""

    grid: Grid
    outputs_mva: list[dict[str, complex]]  # of the units in service
    vm_pu: Reals
    given_p: set[int] = field(default_factory=set)
    given_q: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, grid: Grid, dispatch: Dispatch) -> "Schedule":
        outputs_mva = [running_outputs_mva(grid, k) for k in range(len(grid.sources))]
        schedule = cls(grid, outputs_mva, np.abs(grid.terminals.voltage))
        for name in dispatch.sources_out:
            for index, id in units_named(grid, name, "sources_out"):
                outputs_mva[index].pop(id, None)
        for name, change in dispatch.sources.items():
            schedule._change(name, change, f"sources.{name}")
        return schedule

    def _change(self, name: str, change: SourceChange, field: str) -> None:
        sources, outputs_mva = self.grid.sources, self.outputs_mva
        units = [(k, id) for k, id in units_named(self.grid, name, field) if id in outputs_mva[k]]
        if not units:
            raise InputError(field, "is out of service, so it has no set points.")
        if change.vm_pu is not None and change.q_mvar is not None:
            raise InputError(field, "give either vm_pu or q_mvar; the power flow finds the other.")
        row = self.grid.bus_rows.get(name)
        if (
            change.vm_pu
            and row is not None
            and any(self.grid.source_rows[k] != row for k, _ in units)
        ):
            raise InputError(
                f"{field}.vm_pu",
                "this bus has a unit behind a step-up transformer. Name the unit as BUS:ID, to"
                " set the voltage at its own terminal.",
            )
        sizes = [sources[k].rating_pu * sources[k].unit_shares[id] for k, id in units]
        present_mva = sum(outputs_mva[k][id] for k, id in units)
        for (k, id), size in zip(units, sizes, strict=True):
            outputs_mva[k][id] += (change.applied(present_mva) - present_mva) * size / sum(sizes)
            self.vm_pu[k] = change.vm_pu or self.vm_pu[k]
            self.given_p |= {k} if change.p_mw is not None else set()
            self.given_q |= {k} if change.q_mvar is not None else set()

    @property
    def power_pu(self) -> Complexes:
        base_mva = self.grid.base_mva
        return np.array([sum(own.values()) / base_mva for own in self.outputs_mva], dtype=complex)

    @property
    def running(self) -> Indices:
        return np.flatnonzero([bool(own) for own in self.outputs_mva])

    def free(self, among: Iterable[int]) -> list[int]:
        """Those that may balance the power flow."""
        return [k for k in among if k not in self.given_p and not self.grid.follows_grid[k]]

    def swings(self, islands: Indices) -> Indices:
        """A source for each island that has no infinite bus: its swing bus, or else the largest."""
        grid, swings = self.grid, []
        label, running = islands[grid.source_rows], self.running
        self._check_not_split(islands)
        for island in np.setdiff1d(label[running], islands[grid.slack_rows]):
            members = running[label[running] == island].tolist()
            if not (free := [k for k in self.free(members) if k not in self.given_q]):
                raise InputError(
                    "dispatch.sources",
                    "leaves no source to make up the losses and hold a voltage. Leave out p_mw and"
                    f" q_mvar at one of the buses {some_of(grid.sources[k].bus for k in members)}.",
                )
            named = [k for k in free if grid.sources[k].grid_bus in grid.swing_buses]
            swings.append(max(named or free, key=grid.ratings_pu.__getitem__))
        if not swings and not grid.slacks:
            raise InputError("dispatch.sources_out", "leaves no source in service.")
        return np.array(swings, dtype=np.int64)

    def _check_not_split(self, islands: Indices) -> None:
        grid = self.grid
        rows = np.r_[grid.slack_rows, grid.source_rows[self.running]]
        before = connected(grid.size, grid.branch_rows[grid.in_service])[rows]
        for label in np.unique(before):
            own = rows[before == label]
            apart = own[islands[own] != np.bincount(islands[own]).argmax()]
            if len(apart):
                raise InputError(
                    "dispatch.branches_out",
                    f"cuts off the supply at bus {some_of(grid.bus_ids[row] for row in apart)}."
                    " Put that in sources_out too, or keep a branch to it.",
                )

    def start(self, live: Flags) -> Complexes:
        v = np.where(live, self.grid.live_voltages, 1)
        rows = self.grid.source_rows[self.running]
        v[rows] *= self.vm_pu[self.running] / np.abs(v[rows])
        return v
