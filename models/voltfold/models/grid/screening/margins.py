"""How far a figure may be off, as a share of how far its quantity moved."""

from voltfold.models.grid.simulation.engine import FINE_TOLERANCE
from voltfold.models.grid.surrogate.card import Score, Validation
from voltfold.models.grid.training.envelope import BAD_ERROR

# A card's errors are RMS over buses and times; a verdict rests on one point.
PEAK_FACTOR = 4.0
SPREAD_FACTOR = 2.0  # from a typical scenario to a poor one
STEPS_FACTOR = 25.0  # the tolerance bounds one step's error, and steps add up


def model_error_share(validation: Validation) -> float:
    """From the worst held-out scenario; plus the integrator's error.

    A few runs that lose synchronism can swamp a family's figure. Such runs are `outside`, as the
    envelope holds next to none that is worse than `BAD_ERROR`, so that caps their effect.
    """
    worst = max(map(_worst_error, validation.scores.values()), default=BAD_ERROR)
    learned = max(min(worst, BAD_ERROR), SPREAD_FACTOR * validation.typical_error)
    return float(PEAK_FACTOR * learned) + integration_error_share(FINE_TOLERANCE)


def integration_error_share(tolerance: float) -> float:
    return STEPS_FACTOR * tolerance


def _worst_error(score: Score) -> float:
    """Where only a family's error is known, all of it is put down to one scenario."""
    bound = score.scenarios**0.5
    plain = score.relative_error * bound if score.worst_error is None else score.worst_error
    return float(max(plain, (score.swing_error or 0) * bound))
