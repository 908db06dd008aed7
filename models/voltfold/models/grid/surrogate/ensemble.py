"""A scenario's sensitivity to what the training runs left open: the spread of the model's ensemble.

Each member was fitted without one fold of the runs, and towards other values for what no run
shows. They part ways where data are missing, and where the trajectory magnifies a small error, as
near a loss of synchronism.
"""

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults

MOST_SAMPLES = 32  # of a rollout's own, at which the members are compared with it
VALUES_AT_ONCE = 2**21


def ensemble_spread(rollouts: Rollouts, ensemble: Reals, chosen: Indices) -> Reals:
    """(chosen,) the RMS over members of the worse of the swing and the drift error against these.

    It is at least 1 if a member ends otherwise than the model.
    """
    plan, members = rollouts.plan, len(ensemble)
    assert plan is not None, "only a part of some rollouts has none"
    samples = np.unique(np.linspace(0, len(rollouts.time_s) - 1, MOST_SAMPLES).round().astype(int))
    time_s, spreads = rollouts.time_s[samples], [np.zeros(0)]
    size = max(8, VALUES_AT_ONCE // (members * len(samples) * rollouts.grid.size))
    for first in range(0, len(chosen), size):
        each = chosen[first : first + size].repeat(members)  # a scenario's members run side by side
        parameters = np.tile(ensemble, (len(each) // members, 1))
        if (own := plan.devices.parameters) is not None:
            parameters = np.where(own[each] == rollouts.units.parameters, parameters, own[each])
        others = plan.with_parameters(each.tolist(), parameters, time_s).run()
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
