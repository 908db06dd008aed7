"""Turns scenarios' `parameters` and `history` into what the engines run."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.parameters import allowed_values, filled, parameter_table
from voltfold.grid_cases.scenarios.scenario import Scenario, Window
from voltfold.models.grid.estimation.estimates import ParameterEstimate, estimate
from voltfold.models.grid.estimation.model import RANGES, Fleet, by_bus, output_weights
from voltfold.models.grid.estimation.settings import NAMES
from voltfold.models.grid.estimation.trust_reasons import first_few, range_reasons
from voltfold.models.grid.simulation.rollouts import ScenarioUnits
from voltfold.models.threads import stop_if_abandoned


def resolve_scenarios(
    fleet: Fleet, scenarios: Sequence[Scenario], signal_limits: Reals | None
) -> tuple[Sequence[Scenario], ScenarioUnits]:
    """A history becomes starting voltages. Given parameters win over its, and its over nominal."""
    count, sources = len(scenarios), len(fleet.grid.sources)
    if not any(scenario.parameters or scenario.history for scenario in scenarios):
        reasons = range_reasons(fleet, fleet.nominal)
        return scenarios, ScenarioUnits(
            trust_reasons=dict.fromkeys(range(count) if reasons else (), reasons)
        )

    table = parameter_table(
        fleet.grid, scenarios, [{n: allowed_values()[n] for n in NAMES}] * sources
    )
    given = np.stack(
        [table.get(name, np.full((count, sources), np.nan)) for name in NAMES], axis=-1
    )
    values, hidden = filled(given, fleet.nominal), np.zeros((count, sources))
    weights = output_weights(values, fleet.weight_terms(fleet.code))
    resolved, found = list(scenarios), defaultdict[int, list[str]](list)
    histories = _read_histories(fleet, scenarios, signal_limits)
    for index, read in histories.items():
        scenario = scenarios[index]
        values[index], hidden[index] = filled(given[index], read.parameters), read.speed_rad_s
        weights[index] = output_weights(values[index], fleet.weight_terms(read.code))
        resolved[index] = scenario.continuing(read.voltages)
        used = np.isnan(given[index]).any(axis=1)
        own = [reason for source, reason in read.rollout_reasons.items() if used[source]]
        if own or read.window_reasons:
            found[index] += first_few(read.window_reasons + own)
    low, high = fleet.weights[RANGES].numpy().T
    for index in np.flatnonzero(((values < low) | (values > high)).any(axis=(1, 2))).tolist():
        found[index] += range_reasons(fleet, values[index])
    estimated = {index: by_bus(fleet.grid, values[index]) for index in histories}
    return resolved, ScenarioUnits(fleet.unit_parameters(weights), hidden, estimated, dict(found))


def _read_histories(
    fleet: Fleet, scenarios: Sequence[Scenario], signal_limits: Reals | None
) -> dict[int, ParameterEstimate]:
    """One at a time, so that none affects another. A history that many share is read once."""
    known: dict[tuple[object, ...], ParameterEstimate] = {}
    found = {}
    for index, scenario in enumerate(scenarios):
        if scenario.history is None:
            continue
        if scenario.voltages is not None:
            raise InputError(
                f"scenarios[{index}].voltages",
                "cannot go with a history, whose end is the start; leave one of them out.",
            )
        key = *_content(scenario.history), scenario.refine
        if key not in known:
            stop_if_abandoned()
            try:
                known[key] = estimate(
                    fleet, scenario.history, signal_limits, refine=scenario.refine
                )
            except InputError as error:
                raise error.within(f"scenarios[{index}].history") from None
        found[index] = known[key]
    return found


def _content(window: Window) -> tuple[object, ...]:
    time_s, voltages = np.asarray(window.time_s), np.asarray(window.voltages)
    return time_s.tobytes(), voltages.shape, voltages.tobytes(), id(window.admittance)
