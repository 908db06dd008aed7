"""Disturbances that grow up to the stability boundary, and a little past it.

Ordinary ones keep a source near its operating point but for a moment. These hold it far away, and
near the boundary they magnify any error.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import CloseBranch, Event, Fault, SetpointStep, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE
from voltfold.models.grid.simulation.rollouts import plan_rollouts
from voltfold.models.grid.surrogate.card import RECLOSINGS
from voltfold.models.grid.surrogate.trust import slips_poles

LARGE_SWINGS, LONG_FAULTS = "large swings", "long faults"
NEAR_CRITICAL = LARGE_SWINGS, RECLOSINGS, LONG_FAULTS
LONGEST_S, FURTHEST_RAD, DECIDED_S = 1.0, 2.0, 4.0
LARGEST_STEP_SHARE = 4.0  # of a rating
BISECTIONS = 7
# Of the critical size. An error can double while a disturbance grows by a sixth.
SHARES = np.r_[np.geomspace(0.16, 0.9, 16), 0.95, 0.98, 0.995, 1.03]
POINTS = len(SHARES)

Sweep = Callable[[float], Scenario]  # by its size, from 0 to 1


def near_critical_scenarios(
    sampler: Sampler, sweeps: int, *, events: bool = True
) -> dict[str, list[Scenario]]:
    """By family: up to `sweeps` disturbances, each at `POINTS` sizes around its critical one."""
    grid = sampler.grid
    if not grid.sources:
        return {}
    by_rating = np.argsort(-grid.ratings_pu, kind="stable")[:sweeps].tolist()
    families = {LARGE_SWINGS: _large_swings(sampler, by_rating, events=events)[:sweeps]}
    if events:
        families[RECLOSINGS] = _reclosings(sampler, sweeps)
        families[LONG_FAULTS] = _long_faults(sampler, by_rating, sweeps)
    every = [sweep for family in families.values() for sweep in family]
    shares = SHARES ** sampler.rng.uniform(0.95, 1.05, (len(every), 1))
    sizes = dict(zip(every, (_critical_sizes(grid, every)[:, None] * shares).tolist(), strict=True))
    return {
        name: [sweep(size) for sweep in family for size in sizes[sweep]]
        for name, family in families.items()
    }


def _critical_sizes(grid: Grid, sweeps: list[Sweep]) -> Reals:
    """At which the simulator loses synchronism or collapses; 1 where it never does."""
    simulator = CompiledEngine.simulator(grid, MODEL_TOLERANCE)
    stable, unstable = np.zeros(len(sweeps)), np.ones(len(sweeps))
    for _ in range(BISECTIONS):
        sizes = (stable + unstable) / 2
        scenarios = [sweep(size) for sweep, size in zip(sweeps, sizes.tolist(), strict=True)]
        rollouts = plan_rollouts(
            simulator, scenarios, np.array([DECIDED_S]), monitors_swing=True
        ).run()
        lost = slips_poles(rollouts) | [each.status != "ok" for each in rollouts.outcomes]
        stable, unstable = np.where(lost, stable, sizes), np.where(lost, sizes, unstable)
    return unstable


def _large_swings(sampler: Sampler, sources: list[int], *, events: bool) -> list[Sweep]:
    """One source ahead of the others, or behind: at the start, or by its set point."""

    def turned(source: int, sign: int, size: float) -> Scenario:
        return Scenario(sampler.turned(source, sign * size * FURTHEST_RAD))

    def step(source: int, share: float, at_s: float = 0.0) -> SetpointStep:
        own = sampler.grid.sources[source]
        dp_mw = share * own.rating_pu * sampler.grid.base_mva
        return SetpointStep(at_s=at_s, bus=own.bus, dp_mw=dp_mw)

    def stepped(source: int, sign: int, size: float) -> Scenario:
        return Scenario(events=(step(source, sign * size * LARGEST_STEP_SHARE),))

    def pulsed(source: int, sign: int, size: float) -> Scenario:
        return Scenario(events=(step(source, sign), step(source, -sign, _duration_s(size))))

    kinds = (turned, stepped, pulsed) if events else (turned,)
    return [partial(kind, source, sign) for sign in (1, -1) for source in sources for kind in kinds]


def _reclosings(sampler: Sampler, count: int) -> list[Sweep]:
    """Of the branches that carry the most, each after a plain trip and after a fault."""
    grid, sweeps = sampler.grid, list[Sweep]()

    def reclosed(before: tuple[Event, ...], trip: TripBranch, size: float) -> Scenario:
        close = CloseBranch(at_s=trip.at_s + _duration_s(size), branch=trip.branch)
        return Scenario(events=(*before, trip, close))

    for index in sampler.branches_by_flow():
        if len(sweeps) >= count:
            break
        trip = TripBranch(at_s=0, branch=grid.branches[index].id)
        if build_timelines(grid, [Scenario(events=(trip,))], 0)[0].first_split is None:
            fault = sampler.fault(0, row=int(sampler.rng.choice(grid.branch_rows[index])))
            clearing = trip.model_copy(update={"at_s": fault.clear_s})
            sweeps += partial(reclosed, (), trip), partial(reclosed, (fault,), clearing)
    return sweeps[:count]


def _long_faults(sampler: Sampler, sources: list[int], count: int) -> list[Sweep]:
    """Half are beside a source. Every other one is cleared by a trip."""

    def lasting(fault: Fault, trips: tuple[Event, ...], size: float) -> Scenario:
        clear_s = _duration_s(size)
        later = (trip.model_copy(update={"at_s": clear_s}) for trip in trips)
        return Scenario(events=(fault.model_copy(update={"clear_s": clear_s}), *later))

    faults = [sampler.fault(0, near_source=source) for source in sources[: count // 2]]
    faults += [sampler.fault(0) for _ in range(count - len(faults))]
    return [
        partial(lasting, fault, sampler.cleared_by_trip(fault)[1:] if k % 2 else ())
        for k, fault in enumerate(faults)
    ]


def _duration_s(size: float) -> float:
    return max(round(size * LONGEST_S, 4), 0.001)
