"""A user's grid file, read within the limits and stored."""

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.network.grid import Grid
from voltfold.service.limits import limits
from voltfold.service.storage.grids import GridStore
from voltfold.service.validation_errors import parsed


def add_grid_file(
    grids: GridStore,
    name: str,
    content: bytes,
    *,
    dynamics: bytes | None,
    frequency_hz: float | None,
    load_break_pu: float,
    load_model: str | None = None,
) -> Grid:
    """`dynamics` is JSON. What is quick to refuse comes before the power flow."""
    grids.check_free(name)
    chosen = None if dynamics is None else parsed(Dynamics, dynamics, "dynamics")
    imported = import_grid(
        name,
        content,
        frequency_hz=frequency_hz,
        load_break_pu=load_break_pu,
        load_model=load_model,
        buses=limits().buses,
    )
    grid = with_dynamics(imported, chosen)
    grids.add(grid)
    return grid
