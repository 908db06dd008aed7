"""A shift of generation from one group of units to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.snapshots.differences import SAME_MVA, dispatch_name
from voltfold.grid_cases.snapshots.dispatch import Dispatch, SourceChange
from voltfold.grid_cases.snapshots.operating_point import unit_outputs_mva
from voltfold.grid_cases.snapshots.redispatching import redispatched, swing_sources


def rating_mva(grid: Grid, unit: UnitKey) -> float:
    source = grid.sources[unit[0]]
    return source.rating_pu * source.unit_shares[unit[1]] * grid.base_mva


def output_mw(grid: Grid, unit: UnitKey) -> float:
    return unit_outputs_mva(grid, unit[0])[unit[1]].real


def running_units(grid: Grid, source: int) -> list[UnitKey]:
    return [(source, id) for id in grid.sources[source].running_shares]


@dataclass(frozen=True, eq=False)
class Shift:
    """The swing bus makes up the change of losses, beside any share of its own.

    It also stands in for a group that is empty, as an infinite bus does.
    """

    grid: Grid
    shares: dict[UnitKey, float]  # of the shift; negative for those that lower their output

    @classmethod
    def between(cls, grid: Grid, raised: Sequence[UnitKey], lowered: Sequence[UnitKey]) -> Self:
        """Each group shares it by rating."""
        shares: dict[UnitKey, float] = {}
        for sign, group in ((1, raised), (-1, lowered)):
            whole_mva = sum(rating_mva(grid, unit) for unit in group)
            shares |= {unit: sign * rating_mva(grid, unit) / whole_mva for unit in group}
        if len(set(Network.base_case(grid).islands[[grid.source_rows[k] for k, _ in shares]])) > 1:
            raise InputError("to", "the units lie in different islands, so no power can shift.")
        return cls(grid, shares)

    def of(self, shift_mw: float) -> Grid:
        """Raises `InputError` if the power flow has no solution."""
        grid, shares = self.grid, self.shares
        # Given p_mw, a swing bus would hand its part on to another source.
        left_out = [
            k
            for k in swing_sources(grid)
            if len({np.sign(shares.get(unit, 0)) for unit in running_units(grid, k)}) == 1
        ]
        sources = {
            dispatch_name(grid, unit): SourceChange(p_mw=output_mw(grid, unit) + share * shift_mw)
            for unit, share in shares.items()
            if unit[0] not in left_out
        }
        return redispatched(grid, Dispatch(sources=sources))

    def range_mw(self, unit: UnitKey) -> tuple[float, float]:
        """From nothing to its rating, and to where it starts. A guessed rating binds nothing."""
        is_guess = self.grid.sources[unit[0]].rating_assumed
        now_mw, most_mw = output_mw(self.grid, unit), rating_mva(self.grid, unit)
        least_mw = -most_mw if now_mw < -SAME_MVA else 0.0  # it pumps or charges
        return min(least_mw, now_mw), math.inf if is_guess else max(most_mw, now_mw)

    def beyond_range(self, shifted: Grid) -> str | None:
        """In words, the first of its units that is."""
        for unit in self.shares:
            (low_mw, high_mw), now_mw = self.range_mw(unit), output_mw(shifted, unit)
            name = dispatch_name(shifted, unit)
            if now_mw > high_mw + SAME_MVA:
                rating = rating_mva(shifted, unit)
                return f"The output of unit {name} would pass its rating of {rating:.5g} MVA."
            if now_mw < low_mw - SAME_MVA:
                return f"The output of unit {name} would fall below {low_mw:.5g} MW."
        return None
