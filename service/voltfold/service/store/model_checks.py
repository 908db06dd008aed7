"""Whether a model hangs together.

The compiled kernels check no bounds, so every size is checked before one of them sees the model.
"""

import numpy as np

from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError, require
from voltfold.models.grid.simulation.reference.dense_system import MAX_BUSES, DenseNetwork
from voltfold.models.grid.surrogate.card import ModelCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.systems.model import SystemModel, try_out
from voltfold.service.store.files import is_name

AT_REST_PU = 1e-5


def check_sizes(model: Surrogate) -> None:
    """Quick enough for each load."""
    grid = model.grid
    require(all(t.isfinite().all() for t in model.weights.values()), "a weight is not finite")
    if model.architecture == "dense":
        _check_dense(model)
    try:
        signals = model.units.signal_count
    except (ValueError, KeyError, IndexError):
        raise UnreadableError("its weights do not fit its sources") from None
    assert model.envelope is not None, "stored models have one"
    limits = model.envelope.limits
    require(
        limits.shape == (signals, 2) and limits.dtype == np.float64 and np.isfinite(limits).all(),
        "its validated ranges do not fit its sources",
    )


def check_model(model: Surrogate, card: ModelCard) -> None:
    """What else is asked of a model from elsewhere."""
    grid = model.grid
    require(card.grid == grid.name and is_name(grid.name), "its grid is misnamed")
    require(
        card.dynamics_assumed or not grid.dynamics_assumed or card.dataset,
        "its card does not say that its grid's dynamics are assumed",
    )
    rollouts = model.roll_out([Scenario()], sample_times(0.1, 0.1))
    # A dense model is not built to rest at the operating point, so only its start is compared.
    samples = rollouts.voltages[0, : 1 if model.architecture == "dense" else None]
    require(
        rollouts.outcomes[0].status == "ok"
        and np.abs(samples - grid.operating_point).max() < AT_REST_PU,
        "it does not stay at its operating point when nothing happens",
    )


def check_system_model(model: SystemModel) -> None:
    """Its plugin has checked the weights against the card in reading them."""
    require(try_out(model).status == "ok", "it fails on its own example")


def _check_dense(model: Surrogate) -> None:
    """The network is built at the first layer's width, so the rest must be there to fill it."""
    grid, layers = model.grid, [t for name, t in model.weights.items() if name.endswith(".weight")]
    width, size = model.weights["layers.0.weight"].shape
    require(
        grid.size <= MAX_BUSES
        and size == 2 * (grid.size - len(grid.slacks))
        and sum(t.numel() for t in layers) == 2 * width * size + (len(layers) - 2) * width**2,
        "its weights do not fit its grid",
    )
    DenseNetwork.of(model.weights)  # which checks each name and shape
