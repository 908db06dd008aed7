"""The one compiled function that Python calls."""

from collections.abc import Callable

from voltfold.models.grid.simulation.cpu.kernels.driver import run_lanes
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.jit import SOURCE_DIGEST, entry_point
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH, keep_loops_rolled
from voltfold.models.grid.simulation.cpu.kernels.records import (
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.traces import Traces


def _keyed_on(digest: str) -> Callable[..., int]:
    @entry_point
    def run_scenarios(
        layout: Layout,
        fixed: Fixed,
        units: UnitTable,
        events: EventTable,
        net: Solver,
        work: Stepper,
        out: Traces,
        start: int,
        end: int,
    ) -> int:
        """The event table's scenarios from `start` to `end`, rounded up to whole vectors."""
        keep_loops_rolled()
        for first in range(start, end, WIDTH):
            run_lanes(layout, fixed, units, events, net, work, out, first)
        return len(digest)

    return run_scenarios


run_scenarios = _keyed_on(SOURCE_DIGEST)
