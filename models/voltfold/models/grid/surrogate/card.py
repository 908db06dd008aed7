"""What is recorded about a trained model: how it was made, and how good it is."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from voltfold.grid_cases.stored import Stored
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.estimation.settings import FleetCard


class TrainingSettings(Strict):
    """The defaults are meant to be enough."""

    architecture: Literal["bus-local", "dense"] = "bus-local"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    runs: Annotated[int, Field(ge=10, le=5000)] | None = None
    """Simulated training runs. By default from 16 to 300: fewer, the more sources there are."""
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
    """Those that both the simulator and the model ran to the end."""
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


class Validation(Strict):
    scores: dict[str, Score]
    typical_error: float
    """The geometric mean of each scenario's relative error, which one unstable run cannot swamp."""
    horizon_s: float
    held_out_runs: tuple[str, ...] = ()
    """On recordings: the runs that these scores are from. Training never saw them."""
    disturbed_s: float | None = None
    """On recordings: it is validated for so long after a first disturbance."""
    setpoint_buses: tuple[str, ...] | None = None
    """On recordings: it is validated on set-point steps at these sources only."""


class ModelCard(Stored):
    grid: str
    grid_digest: str
    dynamics_assumed: bool
    """Some sources' equations were defaults, not the owner's: so is what the model learned."""
    settings: TrainingSettings
    dataset: str | None = None
    """The recordings that it learned from. None: runs of the grid's physical simulator."""
    data_digest: str
    hidden_states: int
    hidden_units: int
    source_parameters: Mapping[str, Mapping[str, float | None]]
    """The learned expert, by source bus, per unit of the source's rating. Of a fleet model: the
    nominal parameters, which a scenario gets where it gives none."""
    validation: Validation
    fleet: FleetCard | None = None
    """Of a model with an encoder, which takes parameters and histories."""
    created: datetime
    training_s: float
    weights_digest: str = ""
    """Set when the model is saved."""
