"""Consistency checks of a grid's model that has been read from files.

The compiled kernels check no bounds, so every size is checked before one of them sees the model.
"""

import math

import numpy as np
from pydantic import ValidationError

from voltfold.grid_cases.devices.catalogue import models_in
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError, require
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.weights import UNRECORDED

EQUILIBRIUM_PU = 1e-5
# Far above what training makes. Each weight becomes code, and each fit one more rollout.
MOST_FITS, MOST_UNIT_WEIGHTS = 64, 2**13


def check_sizes(model: Surrogate) -> None:
    """Quick enough for each load."""
    if model.architecture == "dense":
        _check_dense(model)
    else:
        _check_units(model)
    signals = model.units.signal_count
    assert model.envelope is not None, "stored models have one"
    limits = model.envelope.limits
    require(
        limits.shape == (signals, 2) and limits.dtype == np.float64 and np.isfinite(limits).all(),
        "its validated ranges do not fit its sources",
    )


def check_imported(model: Surrogate, card: GridCard) -> None:
    """What else is asked of a model that was trained elsewhere."""
    grid = model.grid
    unrecorded = model.weights[UNRECORDED].tolist() if UNRECORDED in model.weights else []
    kept = [s for k, s in enumerate(grid.sources) if k in unrecorded or not card.dataset]
    require(
        card.dynamics_assumed or not any(source.assumed for source in kept),
        "its card does not say that its grid's dynamics are assumed",
    )
    if len(model.ensemble):
        _check_ensemble(model, card)
    rollouts = model.roll_out([Scenario()], sample_times(0.1, 0.1))
    # A dense model is not built to stay at the operating point, so only its start is compared.
    samples = rollouts.voltages[0, : 1 if model.architecture == "dense" else None]
    require(
        rollouts.outcomes[0].status == "ok"
        and np.abs(samples - grid.operating_point).max() < EQUILIBRIUM_PU,
        "it does not stay at its operating point when nothing happens",
    )


def check_encoder(model: Surrogate) -> None:
    if model.encoder is not None:
        try:
            fits = bool(model.estimator.tuning.names)
        except (ValueError, LookupError, RuntimeError, InputError):
            fits = False
        require(fits, "its encoder does not fit its sources")


def _check_units(model: Surrogate) -> None:
    misfit, arrays = "its weights do not fit its sources", model.weights.values()
    for name, t in model.weights.items():
        if name.endswith("/sources"):
            require(t.ndim == 1 and t.dtype == np.int64, misfit)
        else:  # (fit, unit, ...)
            require(t.ndim >= 2 and t.dtype == np.float64, misfit)
            require(len(t) <= MOST_FITS, f"its ensemble has more than {MOST_FITS} fits")
            require(
                math.prod(size or 1 for size in t.shape[2:]) <= MOST_UNIT_WEIGHTS,
                f"a source's network has more than {MOST_UNIT_WEIGHTS} weights in a layer",
            )
    try:
        units, fits = model.units, 1 + len(model.ensemble)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, [error.title, *first["loc"]]))
        raise UnreadableError(f"{misfit} ({where}: {first['msg']})") from None
    except (ValueError, LookupError, AttributeError, TypeError):  # as of a model in another's role
        raise UnreadableError(misfit) from None
    corrected = [unit for unit in units.units if unit.correction is not None]
    learned = tuple(models_in("learned").values())
    require(all(isinstance(unit.correction, learned) for unit in corrected), misfit)
    # A number that no unit took belongs to a source that is named twice, or is not there.
    taken = len(units.units) + fits * len(units.parameters) + len(model.weights.get(UNRECORDED, ()))
    require(sum(t.size for t in arrays) == taken, misfit)


def _check_ensemble(model: Surrogate, card: GridCard) -> None:
    """Either fault would pass for an error estimate."""
    require(card.validation.calibration, "it has an ensemble, but its card has no calibration")
    own, members = (model.units.initial_values(each) for each in (None, model.ensemble))
    require(
        all(np.isfinite(b)[:, np.isfinite(a[0])].all() for a, b in zip(own, members, strict=True)),
        "a fit of its ensemble has no operating point",
    )


def _check_dense(model: Surrogate) -> None:
    """The network is built at the first layer's width, so the rest must be there to fill it."""
    from voltfold.models.grid.simulation.reference.dense_system import MAX_BUSES, DenseNetwork

    grid, layers = model.grid, [t for name, t in model.weights.items() if name.endswith(".weight")]
    width, size = model.weights["layers.0.weight"].shape
    require(
        grid.size <= MAX_BUSES
        and size == 2 * (grid.size - len(grid.slacks))
        and sum(t.size for t in layers) == 2 * width * size + (len(layers) - 2) * width**2,
        "its weights do not fit its grid",
    )
    DenseNetwork.of(model.weights)  # which checks each name and shape
