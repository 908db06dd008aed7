"""What every imported grid must be."""

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.importers.dynamics import with_dynamics
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid


def check_refusal(error):
    assert len(str(error).encode().decode()) < 4100, "the message is too long to read"


def check(content, **options):
    """Whether the file is accepted."""
    try:
        grid = with_dynamics(import_grid("fuzzed", content, **options), None)
    except InputError as error:
        check_refusal(error)
        return False
    stored = dump_grid(grid)
    assert dump_grid(load_grid(stored)) == stored
    assert np.isfinite([branch.admittance_pu for branch in grid.branches]).all()
    assert np.isfinite(grid.admittance_values).all()
    assert np.isfinite(grid.source_power_pu).all()
    assert all(np.isfinite(grid.units.jacobians(group)[0]).all() for group in grid.units.groups)
    assert (grid.ratings_pu > 0).all()
    return True
