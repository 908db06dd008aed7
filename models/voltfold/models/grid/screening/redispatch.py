"""The redispatches between two sources that help one scenario most.

A small change of each source's output shows how much it matters. The pairs that promise most are
then rolled out in rising sizes.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.snapshots.redispatching import swing_sources
from voltfold.grid_cases.snapshots.shifts import Shift, output_mw, rating_mva, running_units
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.criteria import POSSIBLE_SLIP_DEGREE
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.screening.verdicts import BY_SWITCHING, Finding

PROBE_SHARE = 0.05  # of a rating
SIZES, FINER_SIZES = 8, 4  # tried for each pair; then between the last two, once one is secure
FAILED_SEVERITY = 100.0  # in place of an infinite one


class RedispatchSettings(Strict):
    count: Annotated[int, Field(ge=1, le=20)] = 3
    """How many to give, at most."""
    max_mw: Annotated[float, Field(ge=1e-3, le=1e7)] | None = None
    """The largest to try. By default, as far as the units go."""


class Redispatch(NamedTuple):
    raised: int  # sources
    lowered: int
    shift_mw: float
    snapshot: Grid
    finding: Finding

    @property
    def merit(self) -> tuple[float, ...]:
        """Of secure ones, the smallest is the best."""
        verdict, *mildness = self.finding.rank
        is_secure = self.finding.verdict == "secure"
        return verdict, -self.shift_mw * is_secure, *mildness, -self.finding.swing_degree


def best_redispatches(
    screener: Screener, scenario: Scenario, settings: RedispatchSettings
) -> list[Redispatch]:
    """The best first. There are none for a scenario that is secure, or fails by switching alone."""
    screener = screener.for_a_search
    grid, [before] = scenario.snapshot or screener.grid, screener.screen([scenario])
    if before.verdict == "secure" or BY_SWITCHING.intersection(before.broken):
        return []

    def tried(wanted: Sequence[tuple[int, int, float]]) -> list[Redispatch]:
        possible = [(*each, found) for each in wanted if (found := _shifted(grid, *each))]
        findings = screener.screen([replace(scenario, snapshot=each[-1]) for each in possible])
        return [Redispatch(*each, f) for each, f in zip(possible, findings, strict=True)]

    up_mw, down_mw = _rooms_mw(grid).clip(max=settings.max_mw or np.inf)
    per_mw = _sensitivities(screener, scenario, before, up_mw, down_mw)
    steps_mw = {pair: mw / SIZES for pair, mw in _pairs(grid, per_mw, up_mw, down_mw, settings)}
    coarse = tried(
        [(*p, _rounded(k * mw)) for p, mw in steps_mw.items() for k in range(1, SIZES + 1)]
    )
    finer = tried(
        [
            (*pair, _rounded(best.shift_mw - steps_mw[pair] * k / FINER_SIZES))
            for pair, best in _best_by_pair(coarse).items()
            for k in range(1, FINER_SIZES)
            if best.finding.verdict == "secure"
        ]
    )
    helpful = _best_by_pair([each for each in coarse + finer if helps(before, each.finding)])
    return sorted(helpful.values(), key=lambda each: each.merit, reverse=True)[: settings.count]


def helps(before: Finding, after: Finding) -> bool:
    """A shift towards a pole slip can widen the margins until a broken limit is only unsure."""
    hides = before.inside and before.lasts_s == np.inf and not after.inside
    return after.rank > before.rank and not hides


def _shifted(grid: Grid, raised: int | None, lowered: int | None, shift_mw: float) -> Grid | None:
    """None if it cannot be had. The swing bus stands in for a source of None."""
    groups = ([] if k is None else running_units(grid, k) for k in (raised, lowered))
    with suppress(InputError):
        shift = Shift.between(grid, *groups)
        if not shift.beyond_range(shifted := shift.of(shift_mw)):
            return shifted
    return None


def _rooms_mw(grid: Grid) -> Reals:
    """(up or down, source). A grid-following plant is taken to give all that it has."""
    rooms_mw = np.zeros((2, len(grid.sources)))
    for k in range(len(grid.sources)):
        if units := running_units(grid, k):
            ratings = np.array([rating_mva(grid, unit) for unit in units])
            loading = np.array([output_mw(grid, unit) for unit in units]) / ratings
            free = (1 - loading.max()) * (not grid.follows_grid[k]), loading.min()
            rooms_mw[:, k] = ratings.sum() * np.maximum(free, 0)
    return rooms_mw


def _sensitivities(
    screener: Screener, scenario: Scenario, before: Finding, up_mw: Reals, down_mw: Reals
) -> Reals:
    """(source,) how much worse each MW more makes it, against the swing bus. NaN if not known."""

    def stress(finding: Finding) -> float:
        if before.lasts_s == np.inf:
            return min(finding.severity, FAILED_SEVERITY)
        if finding.lasts_s == np.inf:
            return finding.swing_degree / POSSIBLE_SLIP_DEGREE
        return 2 - finding.lasts_s / screener.t_end_s

    grid = scenario.snapshot or screener.grid
    ratings_mva, swings = grid.ratings_pu * grid.base_mva, swing_sources(grid)
    usual_mw = PROBE_SHARE * np.minimum(ratings_mva, 2 * np.median(ratings_mva))
    lowers = down_mw >= np.minimum(usual_mw, up_mw)
    steps_mw = np.where(lowers, -np.minimum(usual_mw, down_mw), np.minimum(usual_mw, up_mw))
    probes = {
        k: found
        for k, step_mw in enumerate(steps_mw.tolist())
        if step_mw and k not in swings
        if (
            found := _shifted(
                grid, None if lowers[k] else k, k if lowers[k] else None, abs(step_mw)
            )
        )
    }
    findings = screener.screen([replace(scenario, snapshot=each) for each in probes.values()])
    per_mw = np.full(len(grid.sources), np.nan)
    per_mw[swings] = 0
    for k, finding in zip(probes, findings, strict=True):
        per_mw[k] = (stress(finding) - stress(before)) / steps_mw[k]
    return per_mw


def _pairs(
    grid: Grid, per_mw: Reals, up_mw: Reals, down_mw: Reals, settings: RedispatchSettings
) -> list[tuple[tuple[int, int], float]]:
    """Raised and lowered, with their room: those that gain most for each MW, and most in all."""
    islands = Network.base_case(grid).islands[grid.source_rows]
    rooms_mw = np.minimum(up_mw[:, None], down_mw) * (islands[:, None] == islands)
    gains = np.nan_to_num(per_mw - per_mw[:, None]) * (rooms_mw > 0)
    best = (
        np.argsort(-each, axis=None)[: settings.count + 1] for each in (gains, gains * rooms_mw)
    )
    pairs = dict.fromkeys(divmod(int(k), len(per_mw)) for places in best for k in places)
    return [(pair, float(rooms_mw[pair])) for pair in pairs if gains[pair] > 0]


def _best_by_pair(tried: Sequence[Redispatch]) -> dict[tuple[int, int], Redispatch]:
    return {(each.raised, each.lowered): each for each in sorted(tried, key=lambda r: r.merit)}


def _rounded(shift_mw: float) -> float:
    """Down to three digits, so that it stays within the units' room."""
    unit = 10 ** (np.floor(np.log10(shift_mw)) - 2)
    return round(float(np.floor(shift_mw / unit + 1e-9) * unit), 9)
