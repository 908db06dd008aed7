"""What the card of every trained model records. Each `kind` adds fields of its own."""

from datetime import UTC, datetime

from pydantic import Field

from voltfold.grid_cases.stored import Stored


class Card(Stored):
    kind: str
    data_digest: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    training_s: float
    weights_digest: str = ""
    """Set when the model is saved."""
