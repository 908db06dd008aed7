"""Whether a model from elsewhere hangs together.

The compiled kernels check no bounds, so every size is checked before one of them sees the model.
"""

import numpy as np

from voltfold.grid_cases.devices import MEASURED_SIGNALS, VOLTAGE_RATES
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.card import ModelCard
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.torch_engine.dense_system import MAX_BUSES
from voltfold.models.systems.model import SystemModel, try_out
from voltfold.service.store.files import NAME

AT_REST_PU = 1e-5


def check_model(model: Surrogate, card: ModelCard) -> None:
    grid = model.grid
    _require(card.grid == grid.name and NAME.fullmatch(grid.name), "its grid is misnamed")
    _require(
        card.dynamics_assumed or not grid.dynamics_assumed or card.dataset,
        "its card does not say that its grid's dynamics are assumed",
    )
    _check_grid(grid)
    _require(all(t.isfinite().all() for t in model.weights.values()), "a weight is not finite")
    hidden_states = _check_dense(model) if model.architecture == "dense" else _check_law(model)
    assert model.envelope is not None, "stored models have one"
    limits, shape = model.envelope.limits, (len(grid.sources), MEASURED_SIGNALS + hidden_states, 2)
    _require(
        (limits.shape == shape or not (grid.sources or limits.size))
        and limits.dtype == np.float64
        and np.isfinite(limits).all(),
        "its validated ranges do not fit its sources",
    )
    rollouts = model.roll_out([Scenario()], sample_times(0.1, 0.1))
    # A dense model is not built to rest at the operating point, so only its start is compared.
    samples = rollouts.voltages[0, : 1 if model.architecture == "dense" else None]
    _require(
        rollouts.outcomes[0].status == "ok"
        and np.abs(samples - grid.operating_point).max() < AT_REST_PU,
        "it does not stay at its operating point when nothing happens",
    )


def check_system_model(model: SystemModel) -> None:
    """Its plugin has checked the weights against the card in reading them."""
    _require(try_out(model).status == "ok", "it fails on its own example")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnreadableError(otherwise)


def _check_grid(grid: Grid) -> None:
    loads = grid.loads
    by_bus = grid.operating_point, grid.shunts_pu, loads.power_pu, loads.current_pu
    _require(
        grid.size and all(v.shape == (grid.size,) for v in (*by_bus, loads.impedance_pu)),
        "its grid does not have one value for each bus",
    )
    _require(
        all(grid.bus_rows.get(bus) == row for row, bus in enumerate(grid.bus_ids))
        and all(0 <= row < grid.size for row in grid.bus_rows.values()),
        "its grid's bus_rows do not match its buses",
    )
    driven = [*(source.bus for source in grid.sources), *grid.slacks]
    ends = [bus for branch in grid.branches for bus in (branch.from_bus, branch.to_bus)]
    _require(all(bus in grid.bus_rows for bus in driven + ends), "its grid names a bus it lacks")
    _require(
        driven and len({grid.bus_rows[bus] for bus in driven}) == len(driven),
        "its grid needs sources or slacks, each on a bus of its own",
    )
    _require(
        min(grid.base_mva, grid.frequency_hz, *grid.ratings_pu) > 0
        and np.isfinite(grid.ratings_pu).all()
        and np.isfinite(grid.admittance_values).all(),
        "its grid has a base, rating or admittance that is out of range",
    )


def _check_law(model: Surrogate) -> int:
    """The number of hidden states."""
    law, sources = model.law, len(model.grid.sources)
    units, hidden_states = law.hidden_weights.shape[1], law.signals - MEASURED_SIGNALS
    _require(
        hidden_states >= 0
        and law.impedance_pu.shape == (sources,)
        and law.hidden_weights.shape == (sources, units, law.signals + 1)
        and law.output_weights.shape
        == (sources, VOLTAGE_RATES + hidden_states, law.signals + 1 + units)
        and law.hidden_weights.dtype == law.output_weights.dtype == np.float64,
        "its weights do not fit its sources",
    )
    return hidden_states


def _check_dense(model: Surrogate) -> int:
    """The network is built at the first layer's width, so the rest must be there to fill it."""
    grid, layers = model.grid, [t for name, t in model.weights.items() if name.endswith(".weight")]
    width, size = model.weights["layers.0.weight"].shape
    _require(
        grid.size <= MAX_BUSES
        and size == 2 * (grid.size - len(grid.slacks))
        and sum(t.numel() for t in layers) == 2 * width * size + (len(layers) - 2) * width**2,
        "its weights do not fit its grid",
    )
    return 0
