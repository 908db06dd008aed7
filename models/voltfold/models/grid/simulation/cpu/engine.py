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
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.simulation.cpu.kernels.records import (
    ALIGNING,
    OUTPUTS,
    EventTable,
    Fixed,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.packing import for_events, pack_grid, pack_units
from voltfold.models.grid.simulation.cpu.workspace import threads_workspace
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE, SIMULATOR_TOLERANCE, Batch
from voltfold.models.grid.simulation.traces import Traces, new_traces
from voltfold.models.threads import halted_if_abandoned, on_all_cores, usable_cores

SHARES_PER_CORE = 8  # evens out scenarios of unequal cost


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
    solves_starts = True

    @classmethod
    def simulator(cls, grid: Grid, tolerance: float = SIMULATOR_TOLERANCE) -> Self:
        return cls(grid, grid.units, tolerance)

    def run(self, batch: Batch) -> Traces:
        out = self.blank_traces(batch)
        parts = [self.pack(batch, *group) for group in self.groups(batch)]
        self._run_parts(parts, self._unit_table(batch.own_constants, batch.unit_outputs), out)
        return out

    def blank_traces(self, batch: Batch) -> Traces:
        shape = len(batch.timelines), len(batch.time_s), self.grid.size
        return new_traces(*shape, self.units, unit_outputs=batch.unit_outputs)

    def pack(self, batch: Batch, layout: Layout, fixed: Fixed, members: Indices) -> Part:
        """One of the `groups`, or some of its members."""
        events = pack_scenarios(layout, self.units, batch, members, self.tolerance)
        limits = batch.limits_or_none(self.units.signal_count)
        return Part(layout, for_events(fixed, layout, events, limits), events)

    @cached_property
    def _unit_table(self) -> Callable[[bool, bool], UnitTable]:
        units = self.units

        @cache
        def table(own_constants: bool, outputs: bool) -> UnitTable:
            def code_of(equations: Equations, which: int) -> int:
                is_run = {OUTPUTS: outputs, ALIGNING: units.follows_grid.any()}.get(which, True)
                return address_of(equations, which, own_constants=own_constants) if is_run else 0

            return pack_units(units, code_of)

        return table

    def _run_parts(self, parts: list[Part], units: UnitTable, out: Traces) -> None:
        latest = threading.local()  # each thread's part and its workspace

        def run_share(share: tuple[Part, int, int]) -> None:
            part, start, end = share
            if getattr(latest, "part", None) is not part:
                latest.part, latest.workspace = part, threads_workspace(*part, out)
            net, work = latest.workspace

            def cancel_scenarios() -> None:
                part.events.max_steps.fill(0)
                work.max_steps.fill(0)

            with halted_if_abandoned(cancel_scenarios):
                run_scenarios(
                    part.layout, part.fixed, units, part.events, net, work, out, start, end
                )

        # After each share a thread waits for the GIL, so one that works alone takes all at once.
        shares, cores = [], usable_cores()
        most_shares = SHARES_PER_CORE * cores if cores > 1 else 1
        for part in parts:
            count = len(part.events.scenario)
            size = WIDTH * math.ceil(count / (WIDTH * most_shares))
            shares += [(part, start, min(start + size, count)) for start in range(0, count, size)]
        on_all_cores(run_share, shares)

    @cached_property
    def _packed(self) -> Callable[[Pattern, bool], tuple[Layout, Fixed]]:
        grid, units = self.grid, self.units

        @lru_cache(maxsize=8)
        def packed(pattern: Pattern, hold_to_the_end: bool) -> tuple[Layout, Fixed]:
            holding = grid.source_rows[(units.source_impedance_pu == 0) & hold_to_the_end]
            layout = layout_for(pattern, (*grid.slack_rows.tolist(), *holding.tolist()))
            return layout, pack_grid(grid, layout, units)

        return packed

    def groups(self, batch: Batch) -> list[tuple[Layout, Fixed, Indices]]:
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
                groups.append((*self._packed(*key), indices))
            except InputError as error:
                raise error.within(f"scenarios[{indices[0]}]") from None
        return groups
