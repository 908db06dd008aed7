"""How far a metric may be off, as a share of how far its quantity moved."""

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE
from voltfold.models.grid.surrogate.model import Surrogate

# An error is RMS over buses and times; a verdict rests on one point. A calibrated estimate lies
# well above the usual error, and so needs less allowance than a held-out run's own error.
PEAK_FACTOR, CALIBRATED_PEAK_FACTOR = 4.0, 2.0
STEPS_FACTOR = 25.0  # the tolerance bounds one step's error, and steps add up


def error_shares(model: Surrogate, estimates: Reals) -> Reals:
    """From each scenario's estimated error, or without one a mild scenario's; plus the steps'."""
    assert model.envelope is not None, "stored models are validated"
    factor = CALIBRATED_PEAK_FACTOR if len(model.ensemble) else PEAK_FACTOR
    errors = np.where(np.isnan(estimates), model.envelope.calibration.mild_error, estimates)
    return factor * errors + integration_error_share(FINE_TOLERANCE)


def mild_error_share(model: Surrogate) -> float:
    return float(error_shares(model, np.array(np.nan)))


def least_error_share(model: Surrogate, snapshot: Grid) -> float:
    """For what all fits of an ensemble have in common, such as the dispatch they learned at."""
    assert model.envelope is not None, "stored models are validated"
    calibration = model.envelope.calibration
    least = error_shares(
        model, np.array(calibration.least_error if len(model.ensemble) else np.nan)
    )
    # The allowance for a distance covers a peak as it is; `benchmarks.transfer` shows that.
    moved = model.envelope.departure(model.grid, snapshot, model.units, model.ensemble).error
    return float(np.hypot(least, moved))


def integration_error_share(tolerance: float) -> float:
    return STEPS_FACTOR * tolerance
