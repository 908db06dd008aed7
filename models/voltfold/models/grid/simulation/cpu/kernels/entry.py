"""The one compiled function that Python calls."""

from collections.abc import Callable

from voltfold.models.grid.simulation.cpu.kernels.driver import run_lanes
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.jit import SOURCE_DIGEST, entry_point, kernel
from voltfold.models.grid.simulation.cpu.kernels.lanes import keep_loops_rolled, own_lanes
from voltfold.models.grid.simulation.cpu.kernels.records import (
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.kernels.references import by_reference
from voltfold.models.grid.simulation.traces import Traces


@kernel
def _run_vectors(
    layout: Layout,
    fixed: Fixed,
    units: UnitTable,
    events: EventTable,
    net: Solver,
    work: Stepper,
    out: Traces,
    start: int,
    end: int,
) -> None:
    keep_loops_rolled()
    for first in range(start, end, len(own_lanes(work.state))):
        run_lanes(layout, fixed, units, events, net, work, out, first)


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
        lanes: tuple[int, ...],
        start: int,
        end: int,
    ) -> int:
        """The event table's scenarios from `start` to `end`, rounded up to whole vectors.

        It is compiled for each number of `lanes`, and for each precision of the workspace.
        """
        _run_vectors(
            by_reference(layout, lanes),
            by_reference(fixed, lanes),
            by_reference(units, lanes),
            by_reference(events, lanes),
            by_reference(net, lanes),
            by_reference(work, lanes),
            by_reference(out, lanes),
            start,
            end,
        )
        return len(digest)

    return run_scenarios


run_scenarios = _keyed_on(SOURCE_DIGEST)
