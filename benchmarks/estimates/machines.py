"""A model that learned IEEE 39 from ANDES's recordings, on ANDES's runs with other parameters."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.estimates import andes_runs
from benchmarks.estimates.scores import (
    LEARNERS,
    Case,
    Trained,
    as_used,
    coverage,
    estimated,
    estimators,
    kept,
    mean_errors,
    print_table,
)
from benchmarks.machine_sets import RecordedSet
from pydantic import TypeAdapter

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario, Window
from voltfold.grid_cases.scenarios.timeline import window_timeline
from voltfold.models.grid.estimation.estimator import Estimate, Method
from voltfold.models.grid.estimation.settings import AugmentSettings, EncoderCard, Ranges
from voltfold.models.grid.estimation.training.augmentation import augment_model, with_encoder
from voltfold.models.grid.estimation.training.trials import with_noise
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.train import train
from voltfold.models.progress import NO_PROGRESS

NOISE_PU, SEEDS = 1e-4, {"shifted": 1000, "in range": 1001}
SCALE = Ranges(inertia_s=(0.4, 1.2), droop_pu=(0.5, 2))
TITLES = "inertia", "droop", "gain"
_EVENTS = TypeAdapter(tuple[Event, ...])


def learned(recordings: Path, models: Path) -> Trained:
    def make() -> Trained:
        folder = recordings / "ieee39"
        text, options = (folder / "grid.m").read_bytes(), RecordedSet.read(folder).grid_options
        grid = import_grid("ieee39", text, **options)
        return train(
            grid, TrainingSettings(), NO_PROGRESS, dataset=read_dataset(folder / "runs.npz", grid)
        )

    return kept(models / "ieee39", make)


def augmented(start: Trained, models: Path, learner: str = "hvae") -> Surrogate:
    settings = AugmentSettings(scale=SCALE, learner=learner)
    return kept(
        models / f"ieee39-{learner}+", partial(augment_model, *start, settings, NO_PROGRESS)
    )[0]


def unaugmented(start: Trained, models: Path, learner: str) -> Surrogate:
    card = EncoderCard(learner=learner, scale=Ranges(**andes_runs.IN_RANGE))
    make = partial(with_encoder, *start, card, AugmentSettings(), NO_PROGRESS)
    return kept(models / f"ieee39-{learner}", make)[0]


def case_of(model: Surrogate, events: list, true: dict, voltages: Complexes, seed: int) -> Case:
    noisy = with_noise(voltages, NOISE_PU, np.random.default_rng(seed))
    window = Window(andes_runs.TIME_S, noisy, events=_EVENTS.validate_python(events))
    return Case(window, model.tuning.table_of(true, "true"), voltages)


def drawn_cases(model: Surrogate, cache: Path, kind: str, count: int) -> list[Case]:
    scale = andes_runs.SHIFTED if kind == "shifted" else andes_runs.IN_RANGE
    runs = andes_runs.recorded_runs(model.grid, cache, scale, SEEDS[kind], count)
    return [case_of(model, *run, seed) for seed, run in enumerate(runs)]


def shared_cases(model: Surrogate, recordings: Path) -> list[Case]:
    """Those of `ieee39_shifted`, whose gains are not stated."""
    runs = RecordedSet.read(recordings / "ieee39_shifted")
    true = json.loads((runs.folder / "true_parameters.json").read_text())
    order = [runs.bus_ids.tolist().index(bus) for bus in model.grid.bus_ids]
    pairs = enumerate(zip(runs.events, runs.voltages[..., order], strict=True))
    return [case_of(model, events, true, v, k) for k, (events, v) in pairs if np.isfinite(v).all()]


def terminals(model: Surrogate, case: Case) -> Iterator[Case]:
    """Each unit's, with the noise on its voltage and on its power."""
    grid, window, rng = model.grid, case.window, np.random.default_rng(0)
    power_pu = np.empty_like(case.voltages)
    for network in window_timeline(grid, window).networks:
        later = window.time_s >= network.start_s
        power_pu[later] = generation_pu(network.admittance, network.loads, case.voltages[later])
    for row, rating_pu in zip(grid.source_rows[:, None], grid.ratings_pu, strict=True):
        noisy_pu = with_noise(power_pu[:, row], NOISE_PU * rating_pu, rng)
        own = replace(window, voltages=window.voltages[:, row], rows=row, power_pu=noisy_pu)
        yield case._replace(window=own)


def as_measured(model: Surrogate, case: Case, seed: int) -> Case:
    """At the sources' buses alone, 10 mHz off nominal, and with ratio errors of up to 0.2%."""
    window, rows = case.window, model.grid.source_rows
    ratios = np.random.default_rng(seed).uniform(0.998, 1.002, len(rows))
    frame = np.exp(2j * np.pi * 0.01 * window.time_s)[:, None]
    return case._replace(
        window=replace(window, voltages=window.voltages[:, rows] * frame * ratios, rows=rows)
    )


def in_mid_swing(case: Case) -> Case:
    window = case.window
    return case._replace(
        window=replace(window, time_s=window.time_s[50:], voltages=window.voltages[50:])
    )


def forecasts(
    model: Surrogate, scenarios: list[Scenario], true: Complexes
) -> tuple[np.ndarray, ...]:
    """Each one's error, whether it is inside, and its error estimate."""
    ours = model.fine.roll_out(scenarios, andes_runs.TIME_S[: true.shape[1]])
    counted = outside_faults(ours.timelines, ours.time_s)
    return errors_between(ours.voltages, true, true[:, 0], counted).worse, *model.fine.trust(ours)[
        :2
    ]


def replays(model: Surrogate, cases: list[Case], found: list[Estimate]) -> tuple[np.ndarray, ...]:
    by_bus = model.tuning.by_bus
    scenarios = [
        Scenario(
            events=case.window.events,
            parameters=by_bus(f.parameters),
            uncertainty=by_bus(f.uncertainty),
        )
        for case, f in zip(cases, found, strict=True)
    ]
    return forecasts(model, scenarios, np.array([case.voltages for case in cases]))


def continued(model: Surrogate, cases: list[Case], method: Method) -> tuple[np.ndarray, ...]:
    """The last 2 s, from the first 3 s."""
    windows = (replace(w, time_s=w.time_s[:151], voltages=w.voltages[:151]) for w, *_ in cases)
    scenarios = [Scenario(history=window, refine=method == "refined") for window in windows]
    return forecasts(model, scenarios, np.array([case.voltages[150:] for case in cases]))


def print_shared(model: Surrogate, recordings: Path) -> None:
    whole = shared_cases(model, recordings)
    kinds = {"All voltages": whole, "One terminal": [t for c in whole for t in terminals(model, c)]}
    rows = []
    for kind, cases in kinds.items():
        for method in ("encoder", "refined"):
            found = estimated(model, cases, method)
            values = np.array([each.parameters for each in found])
            errors = np.abs(values[..., 0] / cases[0].true[:, 0] - 1).reshape(len(whole), -1)
            counts = np.isfinite(errors).sum(axis=1)
            worst = (np.nansum(errors, axis=1) / counts.clip(min=1)).max()
            with (
                np.errstate(invalid="ignore"),
                warnings.catch_warnings(action="ignore"),
            ):  # no gains
                figures = *mean_errors(values, cases)[:2], worst, coverage(found, cases)[0]
            rows.append([f"{kind}, {method}", counts.sum(), *figures])
    titles = "Inertias given", "Inertia", "Droop", "Inertia, worst window", "In the interval"
    print_table([f"{len(whole)} windows of ieee39_shifted", *titles], rows)


def print_learners(start: Trained, models: Path, cache: Path, count: int) -> None:
    plain = {learner: unaugmented(start, models, learner) for learner in LEARNERS}
    rows = estimators(plain, {learner: augmented(start, models, learner) for learner in LEARNERS})
    table: dict[str, list[object]] = {name: [name] for name in ["The model's own values", *rows]}
    for kind in ("in range", "shifted"):
        cases, model = drawn_cases(start[0], cache, kind, count), start[0]
        own = [Scenario(events=case.window.events) for case in cases]
        errors = forecasts(model, own, np.array([case.voltages for case in cases]))[0]
        table["The model's own values"] += [
            *mean_errors([model.tuning.values] * count, cases)[:2],
            np.median(errors),
        ]
        for name, (model, method) in rows.items():
            found = estimated(model, cases, method)
            errors = mean_errors((as_used(model, each) for each in found), cases)
            table[name] += [*errors[:2], np.median(replays(model, cases, found)[0])]
    titles = [
        f"{title}{kind}" for kind in ("", ", shifted") for title in ("Inertia", "Droop", "Rollout")
    ]
    print_table([f"{count} windows each", *titles], table.values())


def print_intervals(model: Surrogate, cache: Path, count: int) -> None:
    cases = drawn_cases(model, cache, "shifted", count)
    few = cases[: count // 5]
    kinds = {
        "Line trips": cases[::2],
        "Cleared faults": cases[1::2],
        "One terminal": [each for case in few for each in terminals(model, case)],
        "Sources' buses, with errors": [as_measured(model, *each[::-1]) for each in enumerate(few)],
        "From 1 s on": list(map(in_mid_swing, few)),
    }
    rows, rollouts = [], []
    for kind, own in kinds.items():
        for method in ("encoder", "refined"):
            found = estimated(model, own, method)
            errors = mean_errors((each.parameters for each in found), own)
            widths = np.nanmedian(
                [each.uncertainty / each.parameters for each in found], axis=(0, 1)
            )
            rows.append([f"{kind}, {method}", len(own), *errors, *coverage(found, own), *widths])
            if method == "refined" and kind in ("Line trips", "Cleared faults"):
                rollouts += [[f"{kind}, parameters", *_trust(*replays(model, own, found))]]
                rollouts += [[f"{kind}, history", *_trust(*continued(model, own, method))]]
    titles = [
        f"{what}, {name}" for what in ("Error", "In the interval", "Deviation") for name in TITLES
    ]
    print_table(["Windows", "Count", *titles], rows)
    titles = "Median error", "Inside", "Of those, within the estimate", "Worst inside"
    print_table(["Rollouts", *titles], rollouts)


def _trust(errors: np.ndarray, inside: np.ndarray, estimates: np.ndarray) -> list[float]:
    within = (errors <= estimates)[inside].sum() / max(inside.sum(), 1)
    return [np.median(errors), inside.mean(), within, errors[inside].max(initial=0.0)]
