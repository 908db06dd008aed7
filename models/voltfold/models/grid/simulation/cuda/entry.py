"""The one kernel that is launched for rollouts."""

from collections.abc import Callable

from voltfold.models.grid.simulation.cpu.kernels import driver
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.records import (
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.cuda.binding import on_threads
from voltfold.models.grid.simulation.cuda.thread_lanes import keep_loops_rolled
from voltfold.models.grid.simulation.traces import Traces


def kernel_for(dispatch_source: str) -> Callable[..., None]:
    run_lanes = on_threads(driver, dispatch_source).run_lanes

    def run_scenarios(
        layout: Layout,
        fixed: Fixed,
        units: UnitTable,
        events: EventTable,
        net: Solver,
        work: Stepper,
        out: Traces,
        first: int,
    ) -> None:
        """Thread k runs the event table's scenario `first` + k. Those past its end only vote."""
        keep_loops_rolled()
        run_lanes(layout, fixed, units, events, net, work, out, first)

    return run_scenarios
