"""A grid's held-out scenarios, a model's scores on them, and the envelope that they vouch for."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.events import Event, TripSource
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.sampling import Sampler
from voltfold.grid_cases.scenario import Scenario, sample_times
from voltfold.grid_cases.small_signal import linearise_devices
from voltfold.models.grid.card import Score, Validation
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.training.budget import held_out_per_family, sources_to_disturb
from voltfold.models.grid.training.comparison import Comparison, compare, mean_squared
from voltfold.models.grid.training.dataset import (
    VALIDATION,
    mixed_scenarios,
    perturbed_starts,
)
from voltfold.models.grid.trust import Envelope
from voltfold.models.progress import Progress

STARTS = "perturbed starts"
SAMPLE_S = 0.1
# A run vouches for the signals that it passed through if its relative error is below the first.
# The envelope then shrinks until it holds next to no run whose error is above the second.
GOOD_ERROR, BAD_ERROR, BAD_SHARE = 0.02, 0.1, 0.002
MARGIN = 0.1  # of a range's width, on both sides
SMALLEST_MARGIN = 1e-3


def held_out_scenarios(
    grid: Grid, seed: tuple[int, ...], count: int, *, events: bool = True, every_source: bool = True
) -> dict[str, list[Scenario]]:
    """By family. With `every_source`, the full set: each source (or, of very many, some) also
    meets a close fault and trips once, and disturbances come together and larger, so that ordinary
    ones lie well inside."""
    sampler = Sampler(grid, seed)
    families = {STARTS: perturbed_starts(sampler, count)}
    sources = sources_to_disturb(grid) if every_source else []

    def at_s() -> float:
        return sampler.time_s(0, 0.5)

    def drawn(events: Callable[[int], tuple[Event, ...]]) -> list[Scenario]:
        return [Scenario(events=chosen) for k in range(count) if (chosen := events(k))]

    if events:
        families["branch outages"] = drawn(lambda k: sampler.switching(at_s(), 1 + k % 2))
        families["load steps"] = drawn(lambda k: (sampler.load_step(at_s()),))
        families["faults"] = drawn(
            lambda k: (
                sampler.cleared_by_trip(sampler.fault(at_s()))
                if k % 2
                else (sampler.fault(at_s()),)
            )
        ) + [Scenario(events=(sampler.fault(at_s(), near_source=source),)) for source in sources]
    if events and grid.sources:
        families["set-point steps"] = drawn(lambda k: (sampler.setpoint_step(at_s()),))
        families["source trips"] = [
            Scenario(events=(TripSource(at_s=at_s(), bus=grid.sources[s].bus),)) for s in sources
        ]
    if events and every_source:
        families["starts with outages"] = [
            replace(start, events=sampler.switching(0, 1 + k % 2))
            for k, start in enumerate(perturbed_starts(sampler, count))
        ]
    if events and every_source and grid.sources:
        families["severe mixes"] = mixed_scenarios(sampler, 2 * count, 1.0, events=True, size=1.5)
    return {name: scenarios for name, scenarios in families.items() if scenarios}


def validate(
    model: Surrogate, horizon_s: float, progress: Progress
) -> tuple[Surrogate, Validation]:
    """The set depends on the grid alone, so the scores of two models of a grid can be compared."""
    grid, time_s = model.grid, sample_times(horizon_s, SAMPLE_S)
    families = held_out_scenarios(
        grid, (VALIDATION,), held_out_per_family(grid), events=model.architecture != "dense"
    )
    edges = np.cumsum([0, *map(len, families.values())]) / sum(map(len, families.values()))
    linearised_mse: list[Reals] = []

    def score_linearised(truth: Complexes) -> None:
        linear = linearise_devices(grid).rollout(np.nan_to_num(truth[:, 0]), time_s)
        linearised_mse.append(mean_squared(linear - truth))

    results = {
        name: compare(
            model.fine,
            scenarios,
            time_s,
            progress.part(edges[k], edges[k + 1]),
            score_linearised if name == STARTS else None,
        )
        for k, (name, scenarios) in enumerate(families.items())
    }
    scores = {
        name: score_of(result, np.concatenate(linearised_mse) if name == STARTS else None)
        for name, result in results.items()
    }
    overall = Comparison.joined(list(results.values()))
    limits = envelope_limits(overall, GOOD_ERROR).reshape(
        len(grid.sources), -1 if grid.sources else 0, 2
    )
    report = Validation(scores=scores, typical_error=overall.typical_error, horizon_s=horizon_s)
    return replace(model, envelope=Envelope(limits, horizon_s)), report


def score_of(result: Comparison, linearised_mse: Reals | None) -> Score:
    def mean(values: Reals) -> float:
        return float(values[result.finished].sum() / max(result.finished.sum(), 1))

    return Score(
        scenarios=int(result.finished.sum()),
        wrong_status=int(result.wrong_status.sum()),
        mse=mean(result.mse),
        nothing_changes_mse=mean(result.nothing_changes_mse),
        operating_point_mse=mean(result.operating_point_mse),
        linearised_mse=None if linearised_mse is None else mean(linearised_mse),
        max_residual_pu=float(result.max_residual_pu.max()),
        worst_error=float(result.relative_error.max()),
    )


def envelope_limits(result: Comparison, good_error: float) -> Reals:
    """(source * signal, 2): the box around the good runs, less the wildest if it holds bad ones."""
    error, ranges = result.relative_error, result.ranges
    good, bad = ranges[result.finished & (error < good_error)], ranges[error > BAD_ERROR]
    usual = np.median(good[:, :, 1] - good[:, :, 0], axis=0) if len(good) else 0
    wildness = ((good[:, :, 1] - good[:, :, 0]) / (usual + SMALLEST_MARGIN)).max(axis=1, initial=0)
    good = good[np.argsort(wildness)]
    while True:
        low, high = good[:, :, 0].min(axis=0, initial=0), good[:, :, 1].max(axis=0, initial=0)
        margin = MARGIN * (high - low) + (SMALLEST_MARGIN if len(good) else 1e-9)
        low, high = low - margin, high + margin
        held = ((bad[:, :, 0] >= low) & (bad[:, :, 1] <= high)).all(axis=1)
        if held.sum() <= BAD_SHARE * len(good) or not len(good):
            return np.stack([low, high], axis=-1)
        good = good[: int(0.97 * len(good))]
