"""A model that is a grid's own devices. There is nothing to learn, so it is ready in seconds."""

import time
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.models.grid.estimation.settings import OF_THE_SWING
from voltfold.models.grid.estimation.training.trials import disturbances
from voltfold.models.grid.surrogate.card import GridCard, TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.surrogate.tuning import Tuning
from voltfold.models.grid.surrogate.weights import weights_of
from voltfold.models.grid.training.fitting.stated_search import fixed_kind
from voltfold.models.grid.training.fitting.uncertainty import ANCHORS
from voltfold.models.grid.training.run_counts import FEWEST
from voltfold.models.grid.training.simulated import VALIDATION
from voltfold.models.grid.training.validation import validate
from voltfold.models.progress import Progress

# Its ensemble's inertias differ by this share, which shows where a swing magnifies the error of the
# served engine's steps.
INERTIA_SHARE = 1e-3
NO_LIMIT = 1e6


def unvalidated(grid: Grid) -> Surrogate:
    tuning, rng = Tuning(grid, grid.units), np.random.default_rng(0)
    shares = rng.permuted(np.tile(ANCHORS[:, None], len(grid.units.units)), axis=0)
    multiples = 1 + INERTIA_SHARE * shares[..., None] * np.isin(tuning.names, OF_THE_SWING[:2])
    ensemble = grid.units.parameters * tuning.factors(multiples)
    weights = weights_of(grid.units, ensemble, range(len(grid.sources)))
    return Surrogate(grid, "bus-local", weights, dynamics_assumed=grid.dynamics_assumed)


def stated_model(grid: Grid, progress: Progress) -> tuple[Surrogate, GridCard]:
    started, settings = time.monotonic(), TrainingSettings()
    families = {"disturbances": disturbances(Sampler(grid, (VALIDATION,)), FEWEST)}
    model, validation = validate(unvalidated(grid), settings.horizon_s, progress, families)
    assert model.envelope is not None
    limits = np.tile([-NO_LIMIT, NO_LIMIT], (model.units.signal_count, 1))
    model = replace(model, envelope=Envelope.of(limits, validation, model.envelope.mild_limits))
    kinds: dict[str, list[str]] = {}
    for unit in model.units.units:
        kinds.setdefault(unit.bus, []).append(fixed_kind(unit).words)
    return model, GridCard(
        grid=grid.name,
        grid_digest=grid_digest(grid),
        dynamics_assumed=grid.dynamics_assumed,
        settings=settings,
        data_digest=grid_digest(grid),
        hidden_states=max(len(each.states) - 2 for each in model.units.equations),
        hidden_units=0,
        source_kinds={bus: "; ".join(own) for bus, own in kinds.items()},
        source_parameters=model.tuning.by_bus(model.tuning.values),
        validation=validation,
        training_s=round(time.monotonic() - started, 1),
    )
