"""A scenario's sensitivity to what the training runs left open: the spread of the model's ensemble.

Each member was fitted without one fold of the runs, and towards other values for what no run
shows. They part ways where data are missing, and where the trajectory magnifies a small error, as
near a loss of synchronism.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.devices.unit_set import InitialValues, UnitSet
from voltfold.grid_cases.scenarios.timeline import by_snapshot
from voltfold.models.grid.simulation.engine import Precision
from voltfold.models.grid.simulation.rollouts import RolloutPlan, Rollouts
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults

MOST_SAMPLES = 32  # of a rollout's own, at which the members are compared with it
VALUES_AT_ONCE = 2**21
DRAWS = 4  # for each scenario whose parameters are uncertain
# From a swing of this RMS size, single precision puts a member off by about 0.1% of it at most.
LARGE_SWING_PU = 0.01

# From some scenarios and the times, to the plan of their members, which stand side by side.
_Members = Callable[[Indices, Reals], RolloutPlan]
_at_rest: "WeakKeyDictionary[UnitSet, tuple[Reals, InitialValues]]" = WeakKeyDictionary()


def ensemble_spread(rollouts: Rollouts, ensemble: Reals, chosen: Indices) -> Reals:
    """(chosen,) the RMS over members of the worse of the swing and the drift error against these.

    It is at least 1 if a member ends otherwise than the model.
    """
    plan, given, usual = _plan_of(rollouts), rollouts.devices.parameters, rollouts.units.parameters
    is_plain = given is None and rollouts.devices.moved_states is None

    def members_of(scenarios: Indices, time_s: Reals) -> RolloutPlan:
        each = scenarios.repeat(len(ensemble))
        if is_plain and np.isnan(plan.starts.emf[scenarios]).all():
            return plan.with_values(each.tolist(), _resting(rollouts, ensemble, scenarios), time_s)
        parameters = np.tile(ensemble, (len(scenarios), 1))
        if given is not None:  # each member's other values go with its own, so it gets a multiple
            own = given[each]
            ratios = np.divide(own, usual, out=np.ones_like(own), where=usual != 0)
            parameters = parameters * ratios + own * (usual == 0)
        return plan.with_parameters(each.tolist(), parameters, time_s)

    return _spread(rollouts, chosen, len(ensemble), members_of)


def _resting(rollouts: Rollouts, ensemble: Reals, scenarios: Indices) -> InitialValues:
    """The members' values at each scenario's operating point. They take milliseconds to find."""
    places, found = np.zeros(len(scenarios), dtype=np.int64), list[InitialValues]()
    for snapshot, own in by_snapshot([rollouts.timelines[k] for k in scenarios.tolist()]).items():
        units = snapshot.with_set_points(rollouts.units)
        if (kept := _at_rest.get(units)) is None or kept[0] is not ensemble:
            kept = _at_rest[units] = ensemble, units.initial_values(ensemble)
        places[own] = len(found) * len(ensemble)
        found.append(kept[1])
    rows = np.add.outer(places, np.arange(len(ensemble))).ravel()
    return InitialValues._make(np.concatenate(each)[rows] for each in zip(*found, strict=True))


def draws_spread(rollouts: Rollouts, chosen: Indices) -> Reals:
    """The same over each scenario's own `draws`."""

    def draws_of(scenarios: Indices, time_s: Reals) -> RolloutPlan:
        own = [rollouts.devices.draws[k] for k in scenarios.tolist()]
        none = np.full((DRAWS, rollouts.units.state_count), np.nan)
        states = [none if each.moved_states is None else each.moved_states for each in own]
        parameters, members = np.vstack([each.parameters for each in own]), scenarios.repeat(DRAWS)
        return _plan_of(rollouts).with_parameters(
            members.tolist(), parameters, time_s, np.vstack(states)
        )

    return _spread(rollouts, chosen, DRAWS, draws_of)


def _plan_of(rollouts: Rollouts) -> RolloutPlan:
    assert rollouts.plan is not None, "only a part of some rollouts has none"
    return rollouts.plan


def _spread(rollouts: Rollouts, chosen: Indices, members: int, members_of: _Members) -> Reals:
    samples = np.unique(np.linspace(0, len(rollouts.time_s) - 1, MOST_SAMPLES).round().astype(int))
    size = 16 * max(1, VALUES_AT_ONCE // (16 * members * len(samples) * rollouts.grid.size))
    parts = (chosen[first : first + size] for first in range(0, len(chosen), size))
    spreads = [_spread_at(rollouts, some, samples, members, members_of) for some in parts]
    return np.concatenate([np.zeros(0), *spreads])


def _spread_at(
    rollouts: Rollouts, some: Indices, samples: Indices, members: int, members_of: _Members
) -> Reals:
    time_s, start = rollouts.time_s[samples], rollouts.start[some]
    ours = rollouts.voltages[some[:, None], samples]
    counted = outside_faults([rollouts.timelines[k] for k in some.tolist()], time_s)
    spreads = np.full(len(some), np.inf)

    def run(own: Indices, precision: Precision) -> None:
        others = members_of(some[own], time_s).in_precision(precision).run()
        errors = errors_between(others.voltages, ours[own], start[own], counted[own]).worse
        differs = [
            outcome.status != rollouts.outcomes[k].status
            for k, outcome in zip(some[own].repeat(members).tolist(), others.outcomes, strict=True)
        ]
        spreads[own] = np.sqrt((np.maximum(errors, differs) ** 2).reshape(-1, members).mean(axis=1))

    is_large = errors_between(ours, ours, start, counted).swing_size > LARGE_SWING_PU**2
    if is_large.any():
        run(is_large.nonzero()[0], "single")
    # The others, and those in which rounding may have made a member fail.
    if (left := ~(spreads < members**-0.5 / 2)).any():
        run(left.nonzero()[0], "as_steps")
    return spreads
