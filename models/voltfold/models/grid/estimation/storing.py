"""Makes a model whose own values are estimated ones."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.parameters import filled
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Parameters, sample_times
from voltfold.models.grid.estimation.scenarios import drawn_factors
from voltfold.models.grid.estimation.training.trials import disturbances
from voltfold.models.grid.estimation.trust_reasons import range_reasons
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.surrogate.weights import with_fits
from voltfold.models.grid.training.run_counts import FEWEST
from voltfold.models.grid.training.simulated import VALIDATION

HORIZON_S, COVERAGE = 5.0, 0.75


def with_estimates(
    model: Surrogate, card: GridCard, parameters: Parameters, uncertainty: Parameters
) -> tuple[Surrogate, GridCard]:
    """Its ensemble and its error estimates take in their uncertainty."""
    estimator, tuning, units = model.estimator, model.tuning, model.units
    multiples = tuning.table_of(parameters, "parameters") / tuning.values
    if reasons := range_reasons(estimator, multiples):
        raise InputError("parameters", f"{reasons[0]} Augment the model on a wider one first.")
    multiples = filled(multiples, tuning.values / tuning.values)
    values, factors = multiples * tuning.values, tuning.factors(multiples[units.source])
    drawn = drawn_factors(estimator, values, uncertainty, "uncertainty", len(model.ensemble))
    fits = np.vstack([units.parameters, model.ensemble * drawn]) * factors

    scenarios = [
        replace(each, parameters=parameters, uncertainty=uncertainty)
        for each in disturbances(Sampler(model.grid, (VALIDATION,)), FEWEST)
    ]
    time_s = sample_times(min(HORIZON_S, card.validation.horizon_s), 0.1)
    errors = model.fine.trust(model.fine.roll_out(scenarios, time_s)).error
    assert model.envelope is not None and model.encoder is not None  # noqa: PT018
    usual = np.quantile(errors[np.isfinite(errors)], COVERAGE) if np.isfinite(errors).any() else 0
    calibration = model.envelope.calibration.at_least(float(usual))
    validation = card.validation.model_copy(update={"calibration": calibration})
    stored = multiples * np.nan_to_num(tuning.table_of(estimator.card.stored, "stored"), nan=1.0)
    encoder = estimator.card.model_copy(update={"stored": tuning.by_bus(stored)})
    return replace(
        model,
        weights=with_fits(model.weights, units, fits),
        envelope=Envelope.of(model.envelope.limits, validation, model.envelope.mild_limits),
        encoder=model.encoder._replace(card=encoder),
    ), card.with_encoder(encoder).model_copy(
        update={
            "validation": validation,
            "source_parameters": _shown(card, tuning.by_bus(multiples)),
            "created": datetime.now(UTC).replace(microsecond=0),
        }
    )


def _shown(card: GridCard, multiples: Parameters) -> dict[str, dict[str, float | None]]:
    """The card's own parameters, some of which have the name of their control in front."""
    return {
        bus: {
            name: value
            and float(f"{value * multiples.get(bus, {}).get(name.rpartition('.')[2], 1):.4g}")
            for name, value in own.items()
        }
        for bus, own in card.source_parameters.items()
    }
