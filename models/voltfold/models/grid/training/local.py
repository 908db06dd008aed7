"""Trains the bus-local model: the smallest one that is accurate in closed loop.

Each candidate is fitted by playback, source by source, and then judged as it will be used: wired
into the network, over the full horizon, on scenarios that it was not fitted to.
"""

from dataclasses import dataclass

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import VOLTAGE_RATES
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.sampling import Sampler
from voltfold.grid_cases.scenario import sample_times
from voltfold.grid_cases.small_signal import linearise
from voltfold.models.checkpoints import Checkpoints
from voltfold.models.grid.card import TrainingSettings
from voltfold.models.grid.local_weights import Weights, first_guess, with_network
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.training.comparison import compare
from voltfold.models.grid.training.dataset import SELECTION, TRAINING, mixed_scenarios, simulate
from voltfold.models.grid.training.gauss_newton import Iterate, PlaybackFit
from voltfold.models.grid.training.tapes import CHECK_EVERY_S, Tapes, record_tapes
from voltfold.models.grid.training.validation import SAMPLE_S, held_out_scenarios
from voltfold.models.progress import Progress

RUN_S, RUN_SAMPLE_S = 3.0, 0.01
NETWORK_UNITS = (12, 16, 24)
GOAL = 2e-3  # the relative error that nine in ten selection scenarios must be under
LINEAR_ITERATIONS, NETWORK_ITERATIONS = 30, 100
PATIENCE, LEAST_GAIN = 10, 0.97  # stop when this many iterations gain less than 3%


@dataclass(frozen=True)
class _Candidate:
    weights: Weights
    error: float


def train_local(
    grid: Grid, settings: TrainingSettings, progress: Progress, checkpoints: Checkpoints
) -> tuple[Weights, str]:
    """The weights, and a digest of the data."""
    if not grid.sources:  # only infinite buses: the network is all there is, and it is exact
        return first_guess(np.zeros((0, 2)), 0), ""
    progress.report(0, "simulating training runs")
    sampler = Sampler(grid, (TRAINING, settings.seed))
    count = settings.runs or int(np.clip(4000 // len(grid.sources), 50, 300))
    scenarios = mixed_scenarios(sampler, count, RUN_S, events=settings.events)
    runs = simulate(grid, scenarios, sample_times(RUN_S, RUN_SAMPLE_S))
    (tapes, impedance), digest = record_tapes(grid, runs), runs.digest
    del runs

    without, with_state = (
        _fit(
            tapes,
            first_guess(impedance, states),
            LINEAR_ITERATIONS,
            part,
            f"{states} hidden states",
            checkpoints,
        )
        for states, part in enumerate([progress.part(0.1, 0.15), progress.part(0.15, 0.25)])
    )
    linear = (with_state if with_state.error < 0.5 * without.error else without).weights
    best = _judged(grid, linear, settings)
    edges = np.linspace(0.3, 1, len(NETWORK_UNITS) + 1)
    for k, units in enumerate(NETWORK_UNITS):
        if best.error < GOAL:
            break
        start = with_network(linear, units, _signal_sizes(tapes, linear), sampler.rng)
        part = progress.part(edges[k], edges[k + 1])
        fitted = _fit(tapes, start, NETWORK_ITERATIONS, part, f"{units} network units", checkpoints)
        candidate = _judged(grid, fitted.weights, settings)
        if candidate.error > 0.8 * best.error and k:
            break  # size is not what limits it
        best = min(best, candidate, key=lambda c: c.error)
    return best.weights, digest


def _fit(
    tapes: Tapes,
    start: Weights,
    iterations: int,
    progress: Progress,
    label: str,
    checkpoints: Checkpoints,
) -> Iterate:
    key = label.replace(" ", "-")
    weights = checkpoints.load(key) or start | {"errors": torch.zeros(0)}
    errors: list[float] = weights.pop("errors").tolist()
    iterates = PlaybackFit(tapes, weights).iterates()
    while len(errors) < iterations and not _stalled(errors) and (iterate := next(iterates, None)):
        weights, errors = iterate.weights, [*errors, iterate.error]
        checkpoints.save(key, weights | {"errors": torch.tensor(errors, dtype=torch.float64)})
        progress.report(len(errors) / iterations, f"fitting {label}", iterate.error**2)
    return Iterate(weights, errors[-1])


def _stalled(errors: list[float]) -> bool:
    return len(errors) > PATIENCE and errors[-1] > LEAST_GAIN * errors[-1 - PATIENCE]


def _judged(grid: Grid, weights: Weights, settings: TrainingSettings) -> _Candidate:
    model = Surrogate(grid, "bus-local", weights)
    if linearise(grid, model.law.impedance_pu, model.law.slopes).instability():
        return _Candidate(weights, np.inf)
    seed = SELECTION, settings.seed
    families = held_out_scenarios(grid, seed, 16, events=settings.events, every_source=False)
    families.pop("branch outages", None)  # kept for validation alone
    scenarios = [scenario for family in families.values() for scenario in family]
    errors = compare(model, scenarios, sample_times(settings.horizon_s, SAMPLE_S)).relative_error
    return _Candidate(weights, float(np.quantile(errors, 0.9)))


def _signal_sizes(tapes: Tapes, linear: Weights) -> Reals:
    """Roughly how far each signal swings, so that a fresh unit bends within that range."""
    dp, dq, dv = np.quantile(np.abs(tapes.inputs[:, ::10, 0]), 0.98, axis=(0, 1))
    hidden_states = linear["linear"].shape[1] - VOLTAGE_RATES
    speed = np.diff(np.unwrap(np.angle(tapes.voltage)), axis=1) / CHECK_EVERY_S
    sizes = [dp, dq, dv, dv] + [np.quantile(np.abs(speed), 0.95)] * hidden_states
    return np.maximum(sizes, 1e-3)
