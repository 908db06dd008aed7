"""The encoder's first layer: a search for a source's inertia, and least-squares steps from it."""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.estimation.fit import Linearised, SourceFit
from voltfold.models.grid.estimation.settings import OF_THE_SWING

PASSES = 4  # at most; a machine that starts at rest needs one
STRAIGHT = 0.15  # the step in a logarithm up to which a swing's change is about linear


class FirstFit(NamedTuple):
    """Of one source. Arrays go by the source's own parameters, and hold logarithms."""

    fit: SourceFit
    linear: Linearised
    at: Reals
    mean: Reals
    covariance: Reals  # with what the linearisation may have left out


def first_fit(fit: SourceFit) -> FirstFit:
    model = fit.model
    settled = np.where(np.isin(model.names, OF_THE_SWING), STRAIGHT, np.inf)
    linear = fit.improved(fit.scanned(), PASSES, settled)
    at, mean = fit.logs(linear.at), fit.logs(linear.posterior.mean)
    covariance = fit.log_covariance(linear.posterior) + np.diag((mean - at) ** 4 / 4)
    return FirstFit(fit, linear, at, mean, covariance)
