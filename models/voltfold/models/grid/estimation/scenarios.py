"""Turns scenarios' `parameters`, `uncertainty` and `history` into what the engines run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.parameters import filled
from voltfold.grid_cases.scenarios.scenario import Parameters, Scenario
from voltfold.models.grid.estimation.estimator import Estimator, log_deviation
from voltfold.models.grid.estimation.history import History, read_history
from voltfold.models.grid.estimation.settings import LARGEST, SMALLEST
from voltfold.models.grid.estimation.trust_reasons import (
    beyond,
    first_few,
    parameter_reasons,
    range_reasons,
)
from voltfold.models.grid.simulation.rollouts import Draws, ScenarioUnits, refuse_histories
from voltfold.models.grid.surrogate.ensemble import DRAWS
from voltfold.models.grid.surrogate.tuning import Tuning

USUAL_SHIFT = 0.4  # the RMS logarithm of the multiples at which `rollout_error` holds
UNVALIDATED = (
    "The scenario sets parameters, but the model was validated only with those that it learned."
    " Augmentation validates other values of inertia_s, droop_pu, avr_gain, k_p and tau_p_s."
)


def resolve_scenarios(
    tuning: Tuning, estimator: Estimator | None, scenarios: Sequence[Scenario]
) -> tuple[Sequence[Scenario], ScenarioUnits]:
    """A history becomes the starting state. Given parameters win over its, and its over own."""
    units, count = tuning.units, len(scenarios)
    # Other models were validated with their own values in training.
    usual = np.where(tuning.has, 1.0 if estimator and estimator.card.settings else np.nan, np.nan)
    if not any(each.parameters or each.uncertainty or each.history for each in scenarios):
        reasons = range_reasons(estimator, usual) if estimator and estimator.card.settings else []
        return scenarios, ScenarioUnits(
            trust_reasons=dict.fromkeys(range(count * bool(reasons)), reasons)
        )
    given, others = tuning.given(scenarios)
    if estimator is None:
        refuse_histories(scenarios)
        changed = [
            k
            for k, each in enumerate(scenarios)
            if any((each.parameters or each.uncertainty or {}).values())
        ]
        unvalidated = {index: [UNVALIDATED] for index in changed}
        return scenarios, ScenarioUnits(others * tuning.factors(given), trust_reasons=unvalidated)

    multiples, checked, resolved = given.copy(), given.copy(), list(scenarios)
    found, draws = defaultdict[int, list[str]](list), dict[int, Draws]()
    added_error = np.zeros(count)
    histories = _read_histories(estimator, scenarios)
    moved = np.full((count, units.state_count), np.nan) if histories else None
    for index, history in histories.items():
        guesses = filled(given[index], history.multiples[:, units.source])
        assert moved is not None and history.estimate.reading.last_voltages is not None  # noqa: PT018
        multiples[index], moved[index] = guesses[0], history.moved_states[0]
        draws[index] = Draws(others[index] * tuning.factors(guesses[1:]), history.moved_states[1:])
        added_error[index] = history.error
        resolved[index] = scenarios[index].continuing(history.estimate.reading.last_voltages)
        checked[index] = filled(given[index], history.estimate.multiples[units.source])
        needed = tuning.has & np.isnan(given[index, units.first_unit[:-1]])
        own = parameter_reasons(estimator, history.estimate, needed)
        found[index] += first_few(history.reasons + own)
    parameters = others * tuning.factors(multiples)
    logs = np.nan_to_num(np.log(multiples.clip(min=1e-9)))[:, np.isfinite(tuning.unit_values)]
    shifts = np.sqrt((logs**2).mean(axis=1)) / USUAL_SHIFT
    # Any at all tells trust that the scenario is not a mild one.
    added_error = np.hypot(added_error, shifts * max(estimator.card.rollout_error, 1e-9))
    for index, scenario in enumerate(scenarios):
        if scenario.uncertainty:
            field = f"scenarios[{index}].uncertainty"
            values = tuning.by_source(filled(multiples[index], np.ones(1)) * tuning.unit_values)
            factors = drawn_factors(estimator, values, scenario.uncertainty, field, DRAWS)
            own_draws = draws.get(index, Draws(parameters[index]))
            draws[index] = own_draws._replace(parameters=own_draws.parameters * factors)
    # A parameter that is set to the model's own value is as good as left out.
    checked = filled(np.where(np.abs(checked - 1) < 1e-9, np.nan, checked), usual[units.source])
    is_beyond = beyond(estimator.bounds[units.source], checked) & np.isfinite(tuning.unit_values)
    for index in np.flatnonzero(is_beyond.any(axis=(1, 2))).tolist():
        furthest = np.where(is_beyond[index], checked[index], np.nan)
        found[index] += range_reasons(estimator, np.fmax.reduceat(furthest, units.first_unit[:-1]))
    for index in np.flatnonzero((others != units.parameters).any(axis=1)).tolist():
        found[index].append(UNVALIDATED)
    estimated = {
        k: tuning.by_bus(tuning.by_source(multiples[k] * tuning.unit_values)) for k in histories
    }
    reasons_by_scenario = {index: own for index, own in found.items() if own}
    devices = ScenarioUnits(parameters, None, moved, added_error, estimated, reasons_by_scenario)
    return resolved, replace(devices, draws=draws)


def drawn_factors(
    estimator: Estimator, values: Reals, uncertainty: Parameters, field: str, count: int
) -> Reals:
    """(draw, parameter of the units) that move `values` (source, name) by a standard deviation.

    Rollouts take multiples of the model's own values, so the doubt in those does not count.
    """
    tuning = estimator.tuning
    values = values.clip(min=SMALLEST**3)
    given = np.minimum(tuning.table_of(uncertainty, field), LARGEST * values)
    total = np.nan_to_num(log_deviation(given, values))
    deviations = np.sqrt((total**2 - estimator.doubts**2).clip(min=0))
    signs = np.random.default_rng(0).choice([-1, 1], (count, *deviations.shape))
    return tuning.factors(np.exp(signs * deviations)[:, tuning.units.source])


def _read_histories(estimator: Estimator, scenarios: Sequence[Scenario]) -> dict[int, History]:
    """One at a time, so that none affects another. A history that many share is read once."""
    known: dict[tuple[object, ...], History] = {}
    found = {}
    for index, scenario in enumerate(scenarios):
        if (window := scenario.history) is None:
            continue
        if scenario.voltages is not None:
            raise InputError(
                f"scenarios[{index}].voltages",
                "cannot go with a history, whose end is the start; leave one of them out.",
            )
        grid, arrays = (
            scenario.snapshot or estimator.tuning.grid,
            (window.time_s, window.voltages, window.rows),
        )
        content = (None if each is None else np.asarray(each).tobytes() for each in arrays)
        key = *content, window.events, id(window.admittance), grid, scenario.refine
        if key not in known:
            try:
                known[key] = read_history(estimator, grid, window, refine=scenario.refine)
            except InputError as error:
                raise error.within(f"scenarios[{index}].history") from None
        found[index] = known[key]
    return found
