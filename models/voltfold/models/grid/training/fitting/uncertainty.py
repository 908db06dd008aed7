"""What the runs leave open about a unit: its ensemble, and which parameters they determine."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.training.fitting import following_parts, machine_parts
from voltfold.models.grid.training.fitting.kind import Site
from voltfold.models.grid.training.fitting.least_squares import Problem

OUTWARDS = machine_parts.OUTWARDS | following_parts.OUTWARDS
MEMBERS = 3
# The centres of the members' priors, in standard deviations. Each coordinate has its own order.
ANCHORS = np.linspace(-1, 1, MEMBERS)
MEMBER_ITERATIONS = 8
SCAN = np.linspace(-3, 4, 15)  # the values of a limit that are tried, from the tightest
HARMLESS_COST = 0.3  # in the logarithm of one run's squared error
# Of a parameter: the most that the members, or so many standard deviations, may come to.
DETERMINED_SHARE, DEVIATIONS = 0.1, 3
USUAL_VALVE = 0.1, 0.9  # its limits, as shares of a rating in MVA
_IMPEDANCE = "x_pu", "x_share", "r_pu", "r_share"  # in the network's equations, which members share


def with_ensemble(
    problem: Problem, vector: Reals, folds: Indices, rng: np.random.Generator
) -> tuple[Reals, Reals]:
    """The model's coordinates, and those of its ensemble, (member, coordinate).

    Each member is a refit without one fold of the runs, and with a shifted prior: under one prior,
    all would agree on whatever no run shows.
    """
    if not len(vector):
        return vector, np.zeros((MEMBERS, 0))
    vector, anchors = vector.copy(), np.tile(ANCHORS[:, None], len(vector))
    limits = _unreached_limits(problem, vector)
    for place, quantiles in limits.items():
        vector[place], anchors[:, place] = np.median(quantiles), quantiles
    anchors = rng.permuted(anchors, axis=0)
    held = problem.only(*_IMPEDANCE).free
    assert held is not None
    runs, members = problem.playback.runs, []
    for fold, centre in enumerate(anchors):
        kept = runs[folds[runs] != fold]
        playback = problem.playback.of_runs(kept if len(kept) else runs)
        member = replace(problem, playback=playback, free=~held, centre=centre)
        start = vector.copy()  # damped steps would take long to get where only the prior pulls
        start[list(limits)] = centre[list(limits)]
        members.append(member.fit(start, MEMBER_ITERATIONS, least_gain=0.003).vector)
    return vector, np.array(members)


def _unreached_limits(problem: Problem, vector: Reals) -> dict[int, Reals]:
    """By coordinate, one quantile for each member of the prior, cut off where the runs rule it out.

    The best fit would put such a limit at the furthest that the runs went, where any larger
    disturbance meets it.
    """
    found, floor = {}, problem.floor(problem.squares(vector[None])[:, 0])
    for name in sorted(OUTWARDS.keys() & problem.kind.places.keys()):
        place, sign = problem.kind.places[name].start, OUTWARDS[name]
        vectors = np.tile(vector, (1 + len(SCAN), 1))
        vectors[1:, place] = sign * SCAN
        vectors = vectors.clip(*problem.kind.bounds)
        costs = np.log(problem.squares(vectors) + floor).sum(axis=0)
        if costs[-1] < costs[0] + HARMLESS_COST:
            ruled_out = SCAN[costs[1:] > costs[-1] + HARMLESS_COST]
            innermost = max(ruled_out.max(initial=-np.inf), (sign * vectors[1:, place]).min())
            shares = (np.arange(MEMBERS) + 0.5) / MEMBERS
            # The whole prior is stretched, so a nearer limit stays possible.
            prior, stretch = problem.kind.priors[name], _stretch(name, problem.site)
            offset = (stretch - 1) * prior.typical / prior.spread
            quantiles = offset - stretch * ndtri(ndtr((offset - innermost) / stretch) * shares)
            found[place] = (sign * quantiles).clip(*(each[place] for each in problem.kind.bounds))
    return found


def _stretch(name: str, site: Site) -> float:
    """Of a limit's prior. A valve that no run drove to its end most likely spans the rating."""
    span = {
        "governor.headroom_pu": USUAL_VALVE[1] - site.power,
        "governor.footroom_pu": site.power - site.power_span - USUAL_VALVE[0],
    }.get(name)
    if span is None:
        return 1.0
    typical = machine_parts.GOVERNOR.priors[name.partition(".")[2]].typical
    return max(1.0, span / (typical * site.size))


def determined_parameters(problem: Problem, vector: Reals, members: Reals) -> dict[str, float]:
    """By qualified name. The covariance is Laplace's, and reaches a parameter to first order."""
    if not len(vector):
        return {}
    step = 1e-4
    vectors = np.vstack([vector, vector + step * np.eye(len(vector)), members])
    covariance, found = np.linalg.inv(problem.precision(vector)), {}
    for name, values in problem.kind.named_parameters(vectors, problem.site).items():
        value, (nearby, others) = values[0], np.split(values[1:] - values[0], [len(vector)])
        deviation = DEVIATIONS * np.sqrt(max(nearby @ covariance @ nearby, 0)) / step
        is_fitted = nearby.any() or name == "x_pu"
        is_fitted &= name != "x_leakage_pu" or machine_parts.SATURATION in problem.kind.parts
        if is_fitted and max(deviation, *np.abs(others)) <= DETERMINED_SHARE * abs(value):
            found[name] = float(f"{value:.4g}")
    return found
