"""Whether two grids are the same. Digests cannot tell: a power flow rounds differently by CPU."""

from dataclasses import fields, is_dataclass, replace

import numpy as np
from pydantic import BaseModel

from voltfold.grid_cases.network.grid import Grid

TOLERANCE = 1e-9


def same_grid(one: Grid, other: Grid) -> bool:
    """Names and branch ratings aside, and what an import says of where its figures came from."""
    return _close(_bare(one), _bare(other))


def _bare(grid: Grid) -> Grid:
    sources = (
        replace(s, rating_assumed=False, only_rating_assumed=False, merged=0, nameplate_pu=None)
        for s in grid.sources
    )
    branches = (replace(branch, name=None, ratings_mva=()) for branch in grid.branches)
    unlabelled = replace(grid, name="", bus_labels={}, swing_buses=(), branches=tuple(branches))
    return replace(
        unlabelled, report=(), table_rows={}, frequency_assumed=False, sources=tuple(sources)
    )


def _close(one: object, other: object) -> bool:
    if isinstance(one, float | complex | np.ndarray):
        ours, theirs = np.asarray(one), np.asarray(other)
        return (
            ours.shape == theirs.shape
            and theirs.dtype.kind in "ifc"
            and bool(np.allclose(ours, theirs, rtol=TOLERANCE, atol=TOLERANCE))
        )
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_close, one, other))
    if isinstance(one, BaseModel):
        names = list(type(one).model_fields)
    elif is_dataclass(one):
        names = [field.name for field in fields(one)]
    else:
        return one == other
    return type(one) is type(other) and all(
        _close(getattr(one, name), getattr(other, name)) for name in names
    )
