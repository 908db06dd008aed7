"""How far a figure may be off, as a share of how far its quantity moved."""

from voltfold.models.grid.card import Validation
from voltfold.models.grid.engine import MODEL_TOLERANCE
from voltfold.models.grid.training.validation import BAD_ERROR

# A card's errors are RMS over buses and times; a verdict rests on one point.
PEAK_FACTOR = 3.0
SPREAD_FACTOR = 2.0  # from a typical scenario to a poor one
STEPS_FACTOR = 5.0  # the tolerance bounds one step's error, and steps add up


def model_error_share(validation: Validation) -> float:
    """As if all of a held-out family's error came from one scenario; plus the integrator's error.

    A few runs that lose synchronism can swamp a family's figure. Such runs are `outside`, as the
    envelope holds next to none that is worse than `BAD_ERROR`, so that caps their effect.
    """
    worst = max(
        (
            max(score.relative_error, score.swing_error or 0) * score.scenarios**0.5
            for score in validation.scores.values()
        ),
        default=BAD_ERROR,
    )
    learned = max(min(worst, BAD_ERROR), SPREAD_FACTOR * validation.typical_error)
    return float(PEAK_FACTOR * learned) + integration_error_share(MODEL_TOLERANCE)


def integration_error_share(tolerance: float) -> float:
    return STEPS_FACTOR * tolerance
