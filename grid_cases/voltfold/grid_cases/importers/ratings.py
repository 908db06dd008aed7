"""How large a source is. Its reactance and gains are scaled by this, so it must be plausible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.network.elements import Source

HEADROOM = 1.25
# Files write 999, 9900, 9999 and more for "no limit".
NO_LIMIT_MVA, NO_LIMIT_FROM_MVA = 999.0, 9900.0
ESTIMATED = (
    "Buses whose rating is an estimate, not a nameplate (mBase, sn_mva) from the file. Whatever"
    " their device, they stay assumed until dynamics.ratings_mva states the rating"
)


@dataclass(frozen=True)
class Unit:
    """What a file says about one generator in service. NaN stands for "not stated"."""

    row: int
    dispatch_mw: float  # NaN for a reference unit, which supplies whatever is missing
    nameplate_mva: float = math.nan
    max_mw: float = math.nan
    max_mvar: float = math.nan  # the larger magnitude of its two reactive limits


def rating_mva(
    units: Sequence[Unit], solved_mva: float, grid_mva: float, mean_mva: float
) -> tuple[float, bool]:
    """Of the units on one row, which supply `solved_mva` together; and whether it is an estimate.

    `grid_mva` is the apparent power of the whole grid and `mean_mva` its mean per generating row.
    """
    each_mva = [_stated_mva(unit, max(grid_mva, 10 * mean_mva)) for unit in units]
    stated_mva = sum(each_mva)
    floor_mva = (0.01 if stated_mva else 0.1) * mean_mva
    rating = max(stated_mva, HEADROOM * solved_mva, floor_mva)
    nameplates = all(0 < mva == u.nameplate_mva for mva, u in zip(each_mva, units, strict=True))
    return rating, rating != stated_mva or not nameplates


def about_ratings(sources: Sequence[Source]) -> list[str]:
    return about(ESTIMATED, (source.bus for source in sources if source.rating_assumed))


def _stated_mva(unit: Unit, ceiling_mva: float) -> float:
    max_mw, max_mvar = (_plausible(each, ceiling_mva) for each in (unit.max_mw, unit.max_mvar))
    nameplate_mva = _plausible(unit.nameplate_mva, math.inf)
    if nameplate_mva and nameplate_mva >= max_mw:
        return nameplate_mva
    # Reactive limits are often far wider than a machine's: count them down to power factor 0.8.
    return math.hypot(max_mw, min(max_mvar, 0.75 * max_mw)) if max_mw else max_mvar


def _plausible(figure: float, ceiling: float) -> float:
    """The figure, or 0 for a placeholder."""
    return figure if 0 < figure < min(ceiling, NO_LIMIT_FROM_MVA) and figure != NO_LIMIT_MVA else 0
