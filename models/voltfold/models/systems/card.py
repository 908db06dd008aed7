"""What is recorded about a trained model of a plugin system."""

from typing import Literal

from pydantic import Field, JsonValue

from voltfold.grid_cases.strict import Strict
from voltfold.models.card import Card

SystemKind = Literal["constrained", "hybrid"]


class SystemValidation(Strict):
    """On held-out runs that depend on neither the seed nor the training budget."""

    typical_error: float
    """The RMS error as a share of that of "nothing changes". Promotion goes by this."""
    horizon_s: float
    """Longer rollouts are `outside`."""
    figures: dict[str, float] = Field(default_factory=dict)
    """Whatever else was measured, baselines included."""


class SystemCard(Card):
    system: str
    kind: SystemKind
    settings: dict[str, JsonValue]
    """Those of the plugin, defaults included."""
    state_size: int
    state_layout: str
    """In words: what a scenario's `state` holds, in which order and units."""
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Of a hybrid model: the expert's parameters, and the range that each was validated on."""
    details: dict[str, JsonValue] = Field(default_factory=dict)
    """Anything else that the plugin needs to read its model back."""
    validation: SystemValidation

    @property
    def subject(self) -> str:
        return f"the system {self.system!r}"
