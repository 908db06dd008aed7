"""Runs bus-local models, and the physical simulator, on all CPU cores."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.pattern import Pattern
from voltfold.models.grid.compiled.driver import run_lanes
from voltfold.models.grid.compiled.elimination import Layout, layout_for
from voltfold.models.grid.compiled.lanes import WIDTH
from voltfold.models.grid.compiled.packing import pack_grid
from voltfold.models.grid.compiled.physics import physical_law
from voltfold.models.grid.compiled.records import Fixed, Law, Script, new_solver, new_stepper
from voltfold.models.grid.compiled.script import pack_scenarios
from voltfold.models.grid.device_law import DeviceLaw
from voltfold.models.grid.engine import MODEL_TOLERANCE, SIMULATOR_TOLERANCE, Batch
from voltfold.models.grid.traces import Traces, new_traces
from voltfold.models.threads import core_count, on_all_cores

SHARES_PER_CORE = 8  # evens out scenarios of unequal cost


@dataclass(frozen=True, eq=False)
class CompiledEngine:
    grid: Grid
    impedance_pu: Complexes
    law: Law
    tolerance: float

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
        out = new_traces(
            len(batch.timelines),
            len(batch.time_s),
            self.grid.size,
            len(self.grid.sources),
            signals=self.law.hidden_weights.shape[2] - 1,
            source_outputs=batch.source_outputs,
        )
        shares = []
        for layout, members in self._groups(batch):
            states = self.law.output_weights.shape[1]
            fixed = pack_grid(self.grid, layout, self.impedance_pu, states, batch)
            script = pack_scenarios(layout, batch, members, self.tolerance)
            firsts = range(0, len(members), WIDTH)
            count = min(len(firsts), SHARES_PER_CORE * core_count())
            shares += [(layout, fixed, script, firsts[k::count]) for k in range(count)]
        on_all_cores(partial(self._run_share, out), shares)
        return out

    def _run_share(self, out: Traces, share: tuple[Layout, Fixed, Script, range]) -> None:
        layout, fixed, script, firsts = share
        net = new_solver(layout, len(self.grid.sources))
        work = new_stepper(fixed, self.law, script.own_numbers.shape[1])
        for first in firsts:
            run_lanes(layout, fixed, self.law, script, net, work, out, first)

    def _groups(self, batch: Batch) -> list[tuple[Layout, Indices]]:
        """Scenarios by layout. A scenario's layout depends on nothing but itself."""
        holds_bus = self.impedance_pu == 0
        members: dict[tuple[Pattern, bool], list[int]] = defaultdict(list)
        keys: dict[int, tuple[Pattern, bool]] = {}
        for index, timeline in enumerate(batch.timelines):
            if id(timeline) not in keys:
                last = timeline.networks[-1]
                keys[id(timeline)] = last.pattern, bool(last.online[holds_bus].all())
            members[keys[id(timeline)]].append(index)
        groups = []
        for (pattern, hold_to_the_end), indices in members.items():
            held = np.r_[self.grid.slack_rows, self.grid.source_rows[holds_bus & hold_to_the_end]]
            try:
                groups.append((layout_for(pattern, tuple(held.tolist())), np.array(indices)))
            except InputError as error:
                raise error.within(f"scenarios[{indices[0]}]") from None
        return groups
