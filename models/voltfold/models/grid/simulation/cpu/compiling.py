"""Compiles ahead of time what the engine would otherwise compile within a request."""

from functools import cache
from itertools import product

import numpy as np

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.cpu.codegen import address_of
from voltfold.models.grid.simulation.cpu.engine import LARGE_GRID_BUSES, CompiledEngine
from voltfold.models.grid.simulation.cpu.kernels.records import OUTPUTS, PROGRAMS
from voltfold.models.grid.simulation.cpu.kernels.vectors import DOUBLES, SINGLES, Vector
from voltfold.models.grid.simulation.rollouts import plan_rollouts


def compile_units(grid: Grid, units: UnitSet, *, has_ensemble: bool = False) -> None:
    """For their rollouts. Units of one structure share their code."""
    is_large = grid.size >= LARGE_GRID_BUSES  # its first question is mostly one scenario
    doubles, singles = (v._replace(width=1) if is_large else v for v in (DOUBLES, SINGLES))
    wanted = [*product([doubles], PROGRAMS, [False] if is_large else [False, True])]
    if has_ensemble:
        wanted += [(singles, which, True) for which in PROGRAMS if which != OUTPUTS]
    for vector, which, own in wanted:
        _compile_kernel(vector)
        for group in units.groups:
            address_of(group.equations, which, vector, own_constants=own)


@cache
def _compile_kernel(vector: Vector) -> None:
    """It is the same for all grids."""
    engine = CompiledEngine.simulator(next(iter(BUILTIN_GRIDS.values()))())
    engine.run(plan_rollouts(engine, [Scenario()], np.zeros(1)).batch, vector)
