"""Runs any units, a model's or the grid's own, on all CPU cores."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.devices.equations import Equations
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.grid_cases.scenarios.timeline import distinct
from voltfold.models.grid.simulation.cpu.codegen import address_of
from voltfold.models.grid.simulation.cpu.event_table import pack_scenarios
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout, layout_for
from voltfold.models.grid.simulation.cpu.kernels.entry import run_scenarios
from voltfold.models.grid.simulation.cpu.kernels.records import (
    ALIGNING,
    OUTPUTS,
    EventTable,
    Fixed,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.kernels.vectors import DOUBLES, SINGLES, Vector
from voltfold.models.grid.simulation.cpu.packing import (
    for_events,
    iterated_loads,
    pack_grid,
    pack_units,
)
from voltfold.models.grid.simulation.cpu.runge_kutta import method_for
from voltfold.models.grid.simulation.cpu.workspace import threads_workspace
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE, SIMULATOR_TOLERANCE, Batch
from voltfold.models.grid.simulation.traces import Traces, new_traces
from voltfold.models.threads import halted_if_abandoned, on_all_cores, usable_cores

SHARES_PER_CORE = 8  # evens out scenarios of unequal cost
# On a large grid, a vector waits for memory, and takes as long as so many scenarios one by one.
LARGE_GRID_BUSES, SCENARIOS_PER_VECTOR = 1000, 3


class Part(NamedTuple):
    """The scenarios of a batch that share a layout."""

    layout: Layout
    fixed: Fixed
    events: EventTable


@dataclass(frozen=True, eq=False)
class CompiledEngine:
    grid: Grid
    units: UnitSet
    tolerance: float = MODEL_TOLERANCE
    pair: str | None = None  # of Runge-Kutta methods; by default the quickest for these units
    solves_starts = True

    @classmethod
    def simulator(cls, grid: Grid, tolerance: float = SIMULATOR_TOLERANCE) -> Self:
        return cls(grid, grid.units, tolerance)

    def run(self, batch: Batch, vector: Vector | None = None) -> Traces:
        out, vector = self.blank_traces(batch), vector or self._vector_for(batch)
        parts = [self.pack(batch, *group) for group in self.groups(batch, single=vector.bits == 32)]
        units = self._unit_table(batch.own_constants, batch.unit_outputs, vector)
        self._run_parts(parts, units, out, vector)
        return out

    def _vector_for(self, batch: Batch) -> Vector:
        """Its width changes no result."""
        vector = SINGLES if batch.precision == "single" else DOUBLES
        is_few = len(batch.timelines) < SCENARIOS_PER_VECTOR * usable_cores()
        return vector._replace(width=1) if is_few and self.grid.size >= LARGE_GRID_BUSES else vector

    def blank_traces(self, batch: Batch) -> Traces:
        shape = len(batch.timelines), len(batch.time_s), self.grid.size
        return new_traces(*shape, self.units, unit_outputs=batch.unit_outputs)

    def pack(self, batch: Batch, layout: Layout, fixed: Fixed, members: Indices) -> Part:
        """One of the `groups`, or some of its members."""
        events = pack_scenarios(layout, self.units, batch, members, self.tolerance)
        limits = batch.limits_or_none(self.units.signal_count)
        return Part(layout, for_events(fixed, layout, events, limits), events)

    @cached_property
    def _unit_table(self) -> Callable[[bool, bool, Vector], UnitTable]:
        units = self.units

        @cache
        def table(own_constants: bool, outputs: bool, vector: Vector) -> UnitTable:
            def code_of(equations: Equations, which: int) -> int:
                is_run = {OUTPUTS: outputs, ALIGNING: units.follows_grid.any()}.get(which, True)
                return (
                    address_of(equations, which, vector, own_constants=own_constants)
                    if is_run
                    else 0
                )

            return pack_units(units, code_of)

        return table

    def _run_parts(self, parts: list[Part], units: UnitTable, out: Traces, vector: Vector) -> None:
        lanes = (0,) * vector.width
        latest = threading.local()  # each thread's part and its workspace

        def run_share(share: tuple[Part, int, int]) -> None:
            part, start, end = share
            if getattr(latest, "part", None) is not part:
                latest.part, latest.workspace = part, threads_workspace(*part, out, vector)
            net, work = latest.workspace

            def cancel_scenarios() -> None:
                part.events.max_steps.fill(0)
                work.max_steps.fill(0)

            with halted_if_abandoned(cancel_scenarios):
                run_scenarios(
                    part.layout, part.fixed, units, part.events, net, work, out, lanes, start, end
                )

        # After each share a thread waits for the GIL, so one that works alone takes all at once.
        shares, cores = [], usable_cores()
        most_shares = SHARES_PER_CORE * cores if cores > 1 else 1
        for part in parts:
            count = len(part.events.scenario)
            size = len(lanes) * math.ceil(count / (len(lanes) * most_shares))
            shares += [(part, start, min(start + size, count)) for start in range(0, count, size)]
        on_all_cores(run_share, shares)

    @cached_property
    def _packed(self) -> Callable[[Pattern, bool, bool], tuple[Layout, Fixed]]:
        grid, units = self.grid, self.units
        method = method_for(grid, units, self.tolerance, self.pair)
        acting = frozenset(
            [*grid.source_rows.tolist(), *np.flatnonzero(iterated_loads(grid)).tolist()]
        )

        @lru_cache(maxsize=8)
        def packed(pattern: Pattern, hold_to_the_end: bool, single: bool) -> tuple[Layout, Fixed]:
            holding = grid.source_rows[(units.source_impedance_pu == 0) & hold_to_the_end]
            layout = layout_for(pattern, (*grid.slack_rows.tolist(), *holding.tolist()), acting)
            return layout, pack_grid(grid, layout, units, method, single=single)

        return packed

    def groups(self, batch: Batch, *, single: bool = False) -> list[tuple[Layout, Fixed, Indices]]:
        """Scenarios by layout. A scenario's layout depends on nothing but itself."""
        timelines, which = distinct(batch.timelines)
        keys: dict[tuple[Pattern, bool], int] = {}
        numbers, impedance_pu = [], self.units.source_impedance_pu
        for timeline in timelines:
            last = timeline.networks[-1]
            holding = not last.state.tripped or bool(last.online[impedance_pu == 0].all())
            numbers.append(keys.setdefault((last.pattern, holding), len(keys)))
        members = [np.arange(len(which))] * len(keys)
        if len(keys) > 1:
            group = np.array(numbers)[which]
            members = np.split(group.argsort(kind="stable"), np.bincount(group).cumsum()[:-1])
        groups = []
        for key, indices in zip(keys, members, strict=True):
            try:
                groups.append((*self._packed(*key, single), indices))
            except InputError as error:
                raise error.within(f"scenarios[{indices[0]}]") from None
        return groups
