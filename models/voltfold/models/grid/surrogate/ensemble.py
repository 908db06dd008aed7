"""A scenario's sensitivity to what the training runs left open: the spread of the model's ensemble.

Each member was fitted without one fold of the runs, and towards other values for what no run
shows. They part ways where data are missing, and where the trajectory magnifies a small error, as
near a loss of synchronism.
"""

from collections.abc import Callable

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.simulation.rollouts import Draws, Rollouts
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults

MOST_SAMPLES = 32  # of a rollout's own, at which the members are compared with it
VALUES_AT_ONCE = 2**21
DRAWS = 4  # for each scenario whose parameters are uncertain


def ensemble_spread(rollouts: Rollouts, ensemble: Reals, chosen: Indices) -> Reals:
    """(chosen,) the RMS over members of the worse of the swing and the drift error against these.

    It is at least 1 if a member ends otherwise than the model.
    """
    given, usual = rollouts.devices.parameters, rollouts.units.parameters

    def members_of(scenarios: Indices) -> Draws:
        parameters = np.tile(ensemble, (len(scenarios), 1))
        if given is not None:  # each member's other values go with its own, so it gets a multiple
            own = given[scenarios.repeat(len(ensemble))]
            ratios = np.divide(own, usual, out=np.ones_like(own), where=usual != 0)
            parameters = parameters * ratios + own * (usual == 0)
        return Draws(parameters)

    return _spread(rollouts, chosen, len(ensemble), members_of)


def draws_spread(rollouts: Rollouts, chosen: Indices) -> Reals:
    """The same over each scenario's own `draws`."""

    def draws_of(scenarios: Indices) -> Draws:
        own = [rollouts.devices.draws[k] for k in scenarios.tolist()]
        none = np.full((DRAWS, rollouts.units.state_count), np.nan)
        states = [none if each.moved_states is None else each.moved_states for each in own]
        return Draws(np.vstack([each.parameters for each in own]), np.vstack(states))

    return _spread(rollouts, chosen, DRAWS, draws_of)


def _spread(
    rollouts: Rollouts, chosen: Indices, members: int, members_of: Callable[[Indices], Draws]
) -> Reals:
    plan = rollouts.plan
    assert plan is not None, "only a part of some rollouts has none"
    samples = np.unique(np.linspace(0, len(rollouts.time_s) - 1, MOST_SAMPLES).round().astype(int))
    time_s, spreads = rollouts.time_s[samples], [np.zeros(0)]
    size = max(8, VALUES_AT_ONCE // (members * len(samples) * rollouts.grid.size))
    for first in range(0, len(chosen), size):
        some = chosen[first : first + size]
        each, (parameters, states) = some.repeat(members), members_of(some)  # side by side
        others = plan.with_parameters(each.tolist(), parameters, time_s, states).run()
        counted = outside_faults(others.timelines, time_s)
        ours = rollouts.voltages[each[:, None], samples]
        errors = errors_between(others.voltages, ours, rollouts.start[each], counted).worse
        differs = [
            o.status != rollouts.outcomes[k].status
            for k, o in zip(each, others.outcomes, strict=True)
        ]
        spreads.append(
            np.sqrt((np.maximum(errors, differs) ** 2).reshape(-1, members).mean(axis=1))
        )
    return np.concatenate(spreads)
