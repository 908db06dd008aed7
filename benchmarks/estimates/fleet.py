"""Fleet models of ieee14-droop, on runs of its simulator that they have not seen."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.estimates.scores import (
    LEARNERS,
    Case,
    as_used,
    coverage,
    estimated,
    estimators,
    kept,
    mean_errors,
    print_table,
)

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.events import SetpointStep
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.estimation.settings import AugmentSettings, FleetSettings
from voltfold.models.grid.estimation.training.augmentation import augment_model
from voltfold.models.grid.estimation.training.fleet import train_fleet
from voltfold.models.grid.estimation.training.trials import (
    Family,
    Plant,
    draw_trials,
    swings,
    turned_starts,
)
from voltfold.models.grid.estimation.trust_reasons import estimate_reasons
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.progress import NO_PROGRESS

GRID, SEED, FORECAST_S = BUILTIN_GRIDS["ieee14-droop"](), 1000, 8.0
FLEETS = {"in range": [[4, 6], [2, 5]], "shifted": [[6, 9], [0.5, 2]]}  # k_p and tau_p_s


def with_a_step(sampler: Sampler, count: int) -> list[Scenario]:
    """Of a set point, by up to 1 MW. A third come before the window."""
    rng = sampler.rng
    times_s, sizes_mw = rng.uniform(-1, 2, count).clip(0), rng.uniform(-1, 1, count)
    buses = rng.choice([source.bus for source in GRID.sources], count).tolist()
    steps = zip(turned_starts(sampler, count, 10), times_s, buses, sizes_mw, strict=True)
    return [
        replace(start, events=(SetpointStep(at_s=at_s, bus=bus, dp_mw=dp_mw),))
        for start, at_s, bus, dp_mw in steps
    ]


FAMILIES = {
    "Ambient forcing": swings,
    "Angles up to 20°": turned_starts,
    "10° and a step": with_a_step,
}


def cases_of(
    model: Surrogate, bounds: np.ndarray, count: int, family: Family, noise_pu: float
) -> list[Case]:
    """With no event listed."""
    plant, tuning = Plant.behind(model, from_recordings=False), model.tuning
    trials = draw_trials(
        plant, tuning, bounds, count, (SEED,), [noise_pu], family=family, future_s=FORECAST_S
    )
    return [
        Case(replace(t.window, events=()), t.multiples * tuning.values, t.voltages) for t in trials
    ]


def forecasts(model: Surrogate, cases: list[Case], **fields: list) -> tuple[np.ndarray, np.ndarray]:
    """Each one's RMS error as a share of that of jumping to the operating point, and its trust."""
    scenarios = [
        Scenario(history=c.window, **{n: v[k] for n, v in fields.items()})
        for k, c in enumerate(cases)
    ]
    ours = model.fine.roll_out(scenarios, sample_times(FORECAST_S, 0.1))
    true = np.array([case.voltages[100::5] for case in cases])
    error, size = (
        np.linalg.norm(v - true, axis=(1, 2)) for v in (ours.voltages, GRID.operating_point)
    )
    return error / size, model.fine.trust(ours).inside


def print_learners(models: Path, count: int) -> None:
    plain, wider = {}, {}
    for learner in LEARNERS:
        make = partial(train_fleet, GRID, FleetSettings(learner=learner), NO_PROGRESS)
        start = kept(models / f"fleet-{learner}", make)
        make = partial(augment_model, *start, AugmentSettings(), NO_PROGRESS)
        plain[learner], wider[learner] = start[0], kept(models / f"fleet-{learner}+", make)[0]
    rows = estimators(plain, wider)
    table: dict[str, list[object]] = {name: [name] for name in rows}
    for ranges in FLEETS.values():
        cases = cases_of(
            wider["hvae"], ranges / wider["hvae"].tuning.values[..., None], count, swings, 1e-4
        )
        for name, (model, method) in rows.items():
            values = [as_used(model, each) for each in estimated(model, cases, method)]
            given = (
                {"parameters": list(map(model.tuning.by_bus, values))} if method == "plain" else {}
            )
            errors = forecasts(model, cases, refine=[method != "encoder"] * len(cases), **given)[0]
            table[name] += [mean_errors(values, cases).mean(), np.median(errors)]
    titles = "Parameters", "Forecast", "Parameters, shifted", "Forecast, shifted"
    print_table([f"{count} windows each", *titles], table.values())


def print_intervals(model: Surrogate, count: int) -> None:
    rows = []
    for name, family in FAMILIES.items():
        for noise_pu in (1e-4, 1e-3):
            cases = cases_of(model, model.estimator.bounds, count, family, noise_pu)
            found = estimated(model, cases, "refined")
            vouched = [
                k for k, each in enumerate(found) if not estimate_reasons(model.estimator, each)
            ]
            held = (
                coverage([found[k] for k in vouched], [cases[k] for k in vouched]).mean()
                if vouched
                else "-"
            )
            errors, inside = forecasts(model, cases)
            rows.append(
                [
                    name,
                    f"{noise_pu:g}",
                    len(vouched) / len(cases),
                    held,
                    errors[inside].max(initial=0.0),
                ]
            )
    titles = "Noise, pu", "Estimates inside", "In the interval", "Worst forecast inside"
    print_table([f"{count} windows each", *titles], rows)
