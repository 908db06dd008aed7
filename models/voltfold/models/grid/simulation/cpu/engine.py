"""Runs bus-local models, and the physical simulator, on all CPU cores."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.grid_cases.scenarios.timeline import distinct
from voltfold.models.grid.simulation.cpu.elimination import Layout, layout_for
from voltfold.models.grid.simulation.cpu.entry import run_scenarios
from voltfold.models.grid.simulation.cpu.event_table import pack_scenarios
from voltfold.models.grid.simulation.cpu.lanes import WIDTH
from voltfold.models.grid.simulation.cpu.packing import for_events, pack_grid
from voltfold.models.grid.simulation.cpu.physics import physical_law
from voltfold.models.grid.simulation.cpu.records import EventTable, Fixed, Law
from voltfold.models.grid.simulation.cpu.workspace import threads_workspace
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE, SIMULATOR_TOLERANCE, Batch
from voltfold.models.grid.simulation.traces import Traces, new_traces
from voltfold.models.grid.surrogate.device_law import DeviceLaw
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
    impedance_pu: Complexes
    law: Law
    tolerance: float
    reads_only_emf = True

    @classmethod
    def learned(cls, grid: Grid, law: DeviceLaw, tolerance: float = MODEL_TOLERANCE) -> Self:
        # Fresh C-ordered copies: any other kind of array would make Numba compile again.
        hidden, output = (np.array(w, order="C") for w in (law.hidden_weights, law.output_weights))
        packed = Law(np.zeros(0, dtype=np.int64), np.zeros((0, 0)), hidden, output)
        return cls(grid, law.impedance_pu, packed, tolerance)

    @classmethod
    def simulator(cls, grid: Grid, tolerance: float = SIMULATOR_TOLERANCE) -> Self:
        return cls(grid, grid.device_impedance_pu, physical_law(grid), tolerance)

    @property
    def is_simulator(self) -> bool:
        return len(self.law.kind) > 0

    def run(self, batch: Batch) -> Traces:
        out = self.blank_traces(batch)
        self._run_parts([self.pack(batch, *group) for group in self.groups(batch)], out)
        return out

    def blank_traces(self, batch: Batch) -> Traces:
        return new_traces(
            len(batch.timelines),
            len(batch.time_s),
            self.grid.size,
            len(self.grid.sources),
            signals=self.law.hidden_weights.shape[2] - 1,
            source_outputs=batch.source_outputs,
        )

    def pack(self, batch: Batch, layout: Layout, fixed: Fixed, members: Indices) -> Part:
        """One of the `groups`, or some of its members."""
        events = pack_scenarios(layout, batch, members, self.tolerance)
        limits = batch.limits_or_none(len(self.grid.sources), self.law.hidden_weights.shape[2] - 1)
        return Part(layout, for_events(fixed, layout, events, limits), events)

    def _run_parts(self, parts: list[Part], out: Traces) -> None:
        latest = threading.local()  # each thread's part and its workspace

        def run_share(share: tuple[Part, int, int]) -> None:
            part, start, end = share
            arguments = part.layout, part.fixed, self.law, part.events
            if getattr(latest, "part", None) is not part:
                latest.part, latest.workspace = part, threads_workspace(*arguments, out)
            net, work = latest.workspace

            def take_all_steps_away() -> None:
                part.events.max_steps.fill(0)
                work.max_steps.fill(0)

            with halted_if_abandoned(take_all_steps_away):
                run_scenarios(*arguments, net, work, out, start, end)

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
        grid, impedance_pu, law = self.grid, self.impedance_pu, self.law

        @lru_cache(maxsize=8)
        def packed(pattern: Pattern, hold_to_the_end: bool) -> tuple[Layout, Fixed]:
            holding = grid.source_rows[(impedance_pu == 0) & hold_to_the_end]
            layout = layout_for(pattern, (*grid.slack_rows.tolist(), *holding.tolist()))
            return layout, pack_grid(grid, layout, impedance_pu, law)

        return packed

    def groups(self, batch: Batch) -> list[tuple[Layout, Fixed, Indices]]:
        """Scenarios by layout. A scenario's layout depends on nothing but itself."""
        timelines, which = distinct(batch.timelines)
        keys: dict[tuple[Pattern, bool], int] = {}
        numbers = []
        for timeline in timelines:
            last = timeline.networks[-1]
            holding = not last.state.tripped or bool(last.online[self.impedance_pu == 0].all())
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
