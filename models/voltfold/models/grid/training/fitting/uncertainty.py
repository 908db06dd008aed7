"""What the runs leave open about a unit: its ensemble, and which parameters they determine."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.training.fitting.least_squares import Problem

MEMBERS = 3
# In standard deviations: where the members' priors are centred, in another order for each coordinate.
ANCHORS = np.linspace(-1, 1, MEMBERS)
MEMBER_ITERATIONS = 8
DETERMINED_SHARE = (
    0.1  # of a parameter: its largest standard deviation, and most that members differ
)
_IMPEDANCE = "x_pu", "x_share", "r_pu", "r_share"  # in the network's equations, which members share


def ensemble_of(problem: Problem, vector: Reals, folds: Indices, rng: np.random.Generator) -> Reals:
    """(member, coordinate): refits, each without one fold of the runs and with a shifted prior.

    With one prior, all would agree on a limit that no run reaches.
    """
    anchors = rng.permuted(np.tile(ANCHORS[:, None], len(vector)), axis=0)
    held = problem.only(*_IMPEDANCE).free
    assert held is not None
    runs, members = problem.playback.runs, []
    for fold, centre in enumerate(anchors):
        kept = runs[folds[runs] != fold]
        playback = problem.playback.of_runs(kept if len(kept) else runs)
        member = replace(problem, playback=playback, free=~held, centre=centre)
        members.append(member.fit(vector, MEMBER_ITERATIONS, least_gain=0.003).vector)
    return np.array(members)


def determined_parameters(problem: Problem, vector: Reals, members: Reals) -> dict[str, float]:
    """By qualified name. The covariance is Laplace's, and reaches a parameter to first order."""
    step = 1e-4
    vectors = np.vstack([vector, vector + step * np.eye(len(vector)), members])
    covariance, found = np.linalg.inv(problem.precision(vector)), {}
    for name, values in problem.kind.named_parameters(vectors, problem.site).items():
        value, (nearby, others) = values[0], np.split(values[1:] - values[0], [len(vector)])
        deviation = np.sqrt(max(nearby @ covariance @ nearby, 0)) / step
        is_fitted = nearby.any() or name == "x_pu"
        if is_fitted and max(deviation, *np.abs(others)) <= DETERMINED_SHARE * abs(value):
            found[name] = float(f"{value:.4g}")
    return found
