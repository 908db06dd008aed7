"""The one kernel that is launched."""

from voltfold.models.grid.compiled import driver
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.records import Fixed, Law, Script, Solver, Stepper
from voltfold.models.grid.cuda.binding import on_threads
from voltfold.models.grid.cuda.thread_lanes import keep_loops_rolled
from voltfold.models.grid.traces import Traces

_run_lanes = on_threads(driver).run_lanes


def run_scenarios(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    script: Script,
    net: Solver,
    work: Stepper,
    out: Traces,
    first: int,
) -> None:
    """Thread k runs the script's scenario `first` + k. Those past its end only vote."""
    keep_loops_rolled()
    _run_lanes(layout, fixed, law, script, net, work, out, first)
