"""How far a figure may be off, as a share of how far its quantity moved."""

from voltfold.models.grid.card import Validation
from voltfold.models.grid.engine import MODEL_TOLERANCE
from voltfold.models.grid.training.validation import BAD_ERROR

# A card's errors are RMS over buses, times and scenarios; a verdict rests on one point of one.
PEAK_FACTOR = 5.0
STEPS_FACTOR = 5.0  # the tolerance bounds one step's error, and steps add up


def model_error_share(validation: Validation) -> float:
    """From the model's worst family of held-out scenarios, plus the integrator's error.

    A few runs that lose synchronism can swamp a family's figure. Those are `outside`, as the
    envelope holds next to no run that is worse than `BAD_ERROR`, so that caps their effect.
    """
    worst = max((score.relative_error for score in validation.scores.values()), default=1.0)
    learned = max(PEAK_FACTOR * validation.typical_error, min(PEAK_FACTOR * worst, 2 * BAD_ERROR))
    return learned + integration_error_share(MODEL_TOLERANCE)


def integration_error_share(tolerance: float) -> float:
    return STEPS_FACTOR * tolerance
