"""What is recorded about a trained model of a grid: how it was made, and how good it is."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.strict import Strict
from voltfold.models.card import Card
from voltfold.models.grid.estimation.settings import EncoderCard

BAD_ERROR = 0.1  # a rollout with a larger relative error is badly wrong
RECLOSINGS = "reclosings"  # a family of held-out scenarios, which not every card has


class TrainingSettings(Strict):
    """The defaults are meant to be enough."""

    architecture: Literal["bus-local", "dense"] = "bus-local"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    runs: Annotated[int, Field(ge=10, le=5000)] | None = None
    """Simulated training runs. By default from 16 to 150: fewer, the more sources there are."""
    events: bool = True
    """Train on faults, steps and source trips as well as perturbed starts (bus-local only)."""
    horizon_s: Annotated[float, Field(ge=1, le=120)] = 10.0
    """The model is validated up to this time; longer rollouts are `outside`."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 150
    """Dense only, like `width`."""
    width: Annotated[int, Field(ge=4, le=4096)] = 512


class Score(Strict):
    """On one family of held-out scenarios. An MSE is the mean over real and imaginary parts, buses,
    times and scenarios, in pu^2."""

    scenarios: int
    """Those that both the simulator and the model ran to the end, and in synchronism."""
    wrong_status: int
    """Others, that one of the two finished and the other did not."""
    mse: float
    nothing_changes_mse: float
    operating_point_mse: float
    """Of jumping to the operating point at once."""
    linearised_mse: float | None
    """Of the true equations linearised at the operating point; only for perturbed starts."""
    max_residual_pu: float
    worst_error: float | None = None
    """The largest relative error of one scenario."""
    swing_error: float | None = None
    """On recordings: the RMS error as a share of that of "nothing changes", once the turn that all
    buses share is taken out."""
    drift_error: float | None = None
    """The same with that turn left in."""

    @property
    def relative_error(self) -> float:
        """The RMS error as a share of that of "nothing changes"."""
        return float((self.mse / max(self.nothing_changes_mse, 1e-14)) ** 0.5)

    @property
    def error_bound(self) -> float:
        """Where only a family's error is known, all of it is put down to one scenario."""
        factor = self.scenarios**0.5
        plain = self.relative_error * factor if self.worst_error is None else self.worst_error
        return float(max(plain, (self.swing_error or 0) * factor))


class Calibration(Strict):
    """How a scenario's error is estimated. Errors are shares of that of "nothing changes"."""

    mild_error: float
    """For a scenario within the validated ranges, in which no unit swings far."""
    least_error: float = 0.0
    spread_factor: float = 0.0
    """For the others: `least_error`, and this times the spread of the ensemble, in quadrature."""
    runs: int = 0
    """Those that it rests on. None of them was seen by the fit that it scored."""

    @classmethod
    def of_worst(cls, validation: "Validation") -> Self:
        """For a model with no ensemble: the error of its worst held-out scenario, for all.

        A few runs that lose synchronism can swamp a family's score. Such runs are `outside`, as
        the envelope holds next to none that is worse than `BAD_ERROR`, so that caps their effect.
        """
        worst = max((score.error_bound for score in validation.scores.values()), default=BAD_ERROR)
        return cls(mild_error=max(min(worst, BAD_ERROR), 2 * validation.typical_error))

    def at_least(self, error: float) -> Self:
        floored = {name: max(getattr(self, name), error) for name in ("mild_error", "least_error")}
        return self.model_copy(update=floored)

    def bound(self, spread: Reals) -> Reals:
        return np.hypot(self.least_error, self.spread_factor * spread)


class OperatingRange(Strict):
    """The lowest and the highest at a terminal."""

    p_mw: tuple[float, float]
    q_mvar: tuple[float, float]
    vm_pu: tuple[float, float]


class Validation(Strict):
    scores: dict[str, Score]
    typical_error: float
    """The geometric mean of each scenario's relative error, which one unstable run cannot swamp."""
    horizon_s: float
    held_out_runs: tuple[str, ...] = ()
    """On recordings: the runs that `typical_error` is from. Training never saw them."""
    disturbed_s: float | None = None
    """On recordings: it is validated for so long after a first disturbance."""
    setpoint_buses: tuple[str, ...] | None = None
    """On recordings: it is validated on set-point steps at these sources only."""
    calibration: Calibration | None = None
    """Without it, every scenario's estimate is the worst held-out error."""
    stated_errors: Mapping[str, float] = {}
    """On recordings, by stated unit: the RMS error of its bus's current when the recorded voltage
    is played back to it, as a share of how far that current moved. No estimate is below these."""
    operating_ranges: Mapping[str, OperatingRange] = {}
    """By source bus, at the starts of the training runs, if some were at snapshots."""
    output_ranges: Mapping[str, OperatingRange] = {}
    """Then also by inverter: what it reached in the runs that it was validated on."""


class GridCard(Card):
    format_version: int = 2  # `model_file` migrates the weights of 1
    kind: Literal["grid"] = "grid"
    grid: str
    grid_digest: str
    dynamics_assumed: bool
    """Some sources' equations were defaults, not the owner's: so is what the model learned."""
    settings: TrainingSettings
    dataset: str | None = None
    """The recordings that it learned from. None: runs of the grid's physical simulator."""
    started_from: str | None = None
    """The version whose kinds of unit and fitted values training began with."""
    unrecorded_sources: tuple[str, ...] = ()
    """The buses of those that no recording shows. They keep the grid's stated or assumed models."""
    hidden_states: int
    """The most that a source has beside its voltage's two."""
    hidden_units: int
    """The most neurons that a source has; of a dense model, its width."""
    source_kinds: Mapping[str, str] = {}
    """By source bus, in words: what training chose for it."""
    source_parameters: Mapping[str, Mapping[str, float | None]]
    """The learned expert, by source bus, per unit of the source's rating: only the parameters
    that the runs determine. Of a fleet model: the nominal ones, which a scenario gets where it
    gives none."""
    validation: Validation
    encoder: EncoderCard | None = None
    """Of a model that makes estimates, and takes other parameters and histories."""
    fleet: EncoderCard | None = None
    """The same, of a fleet model only."""

    @model_validator(mode="before")
    @classmethod
    def _with_a_fleets_encoder(cls, given: Any) -> Any:
        """Format 1 has only `fleet`."""
        if isinstance(given, dict) and isinstance(fleet := given.get("fleet"), dict):
            settings = fleet.get("settings")
            learner = settings.get("learner") if isinstance(settings, dict) else None
            return {"encoder": {"learner": learner or "hvae"} | fleet} | given
        return given

    @property
    def holds_estimates(self) -> bool:
        """Its parameters are then no longer those of the runs that it learned from."""
        return bool(self.encoder and self.encoder.stored)

    def with_encoder(self, encoder: EncoderCard) -> Self:
        return self.model_copy(
            update={"encoder": encoder, "fleet": encoder if encoder.settings else None}
        )

    @property
    def system(self) -> None:
        return None

    @property
    def subject(self) -> str:
        return f"the grid {self.grid!r}"
