"""The one compiled function that Python calls."""

from collections.abc import Callable

from voltfold.models.grid.compiled.driver import run_lanes
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.jit import SOURCE_DIGEST, entry_point
from voltfold.models.grid.compiled.lanes import WIDTH, keep_loops_rolled
from voltfold.models.grid.compiled.records import Fixed, Law, Script, Solver, Stepper
from voltfold.models.grid.traces import Traces


def _keyed_on(digest: str) -> Callable[..., int]:
    @entry_point
    def run_scenarios(
        layout: Layout,
        fixed: Fixed,
        law: Law,
        script: Script,
        net: Solver,
        work: Stepper,
        out: Traces,
        start: int,
        end: int,
    ) -> int:
        """The script's scenarios from `start` to `end`, rounded up to whole vectors of lanes."""
        keep_loops_rolled()
        for first in range(start, end, WIDTH):
            run_lanes(layout, fixed, law, script, net, work, out, first)
        return len(digest)

    return run_scenarios


run_scenarios = _keyed_on(SOURCE_DIGEST)
