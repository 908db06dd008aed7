"""Trains the bus-local model: the smallest one that is accurate in closed loop.

Each candidate is fitted by playback, source by source, and then judged as it will be used: wired
into the network, over the full horizon, on scenarios that it was not fitted to.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.analysis.small_signal import linearise
from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import VOLTAGE_RATES
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.runs import Run, fingerprint
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.grid_cases.stored import digest
from voltfold.models.checkpoints import Checkpoints
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.local_weights import Weights
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.budget import training_runs
from voltfold.models.grid.training.comparison import compare
from voltfold.models.grid.training.dataset import (
    SELECTION,
    TRAINING,
    mixed_scenarios,
    simulated_runs,
)
from voltfold.models.grid.training.growing import first_guess, with_shared_network
from voltfold.models.grid.training.held_out import OUTAGES, held_out_scenarios
from voltfold.models.grid.training.playback_fit import PlaybackFit
from voltfold.models.grid.training.stages import run_stage
from voltfold.models.grid.training.tapes import CHECK_EVERY_S, Tapes, record_tapes
from voltfold.models.grid.training.validation import SAMPLE_S
from voltfold.models.progress import Progress

RUN_S, RUN_SAMPLE_S = 3.0, 0.01
NETWORK_UNITS = (12, 16, 24)
GOAL = 2e-3  # the relative error that nine in ten selection scenarios must be under
HARMLESS_GROWTH_PER_S = 1e-3  # a mode that is truly neutral is learned a little to either side
LINEAR_ITERATIONS, NETWORK_ITERATIONS = 30, 100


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
    # Most grids need no network, and most others only the first.
    shares = [30 / 2**rank for rank in range(len(NETWORK_UNITS))]
    simulating, expert, *networks = progress.shared(10, 40, *shares)
    sampler = Sampler(grid, (TRAINING, settings.seed))
    count = settings.runs or training_runs(grid)
    scenarios = mixed_scenarios(sampler, count, RUN_S, events=settings.events)
    fingerprints: list[str] = []

    def runs() -> Iterator[Run]:
        for run in simulated_runs(grid, scenarios, sample_times(RUN_S, RUN_SAMPLE_S), simulating):
            fingerprints.append(fingerprint(run))
            yield run

    tapes, impedance = record_tapes(grid, runs(), degree=5)

    linear = fit_expert(tapes, impedance, expert, checkpoints)
    best = _judged(grid, linear, settings)
    for units, part in zip(NETWORK_UNITS, networks, strict=True):
        if best.error < GOAL:
            break
        fitted = run_stage(
            lambda weights: PlaybackFit(tapes, weights).iterates(),
            with_shared_network(linear, units, _signal_sizes(tapes, linear), sampler.rng),
            NETWORK_ITERATIONS,
            f"{units} network units",
            part,
            checkpoints,
        )
        best = min(best, _judged(grid, fitted.weights, settings), key=lambda c: c.error)
    if not np.isfinite(best.error):
        raise InputError(
            "runs", "every model fitted to them is unstable; try more, or another seed."
        )
    return best.weights, digest("".join(fingerprints).encode())


def fit_expert(
    tapes: Tapes, impedance: Reals, progress: Progress, checkpoints: Checkpoints
) -> Weights:
    """The expert with its linear corrections; with a frequency state if that halves the error."""
    parts = progress.parts(2)
    without, with_state = (
        run_stage(
            lambda weights: PlaybackFit(tapes, weights, mild_runs=True).iterates(),
            first_guess(impedance, states),
            LINEAR_ITERATIONS,
            f"the expert {word} inertia",
            parts[states],
            checkpoints,
        )
        for states, word in enumerate(["without", "with"])
    )
    return (with_state if with_state.error < 0.5 * without.error else without).weights


def _judged(grid: Grid, weights: Weights, settings: TrainingSettings) -> _Candidate:
    model = Surrogate(grid, "bus-local", weights)
    if linearise(grid, model.law.impedance_pu, model.law.slopes).instability(HARMLESS_GROWTH_PER_S):
        return _Candidate(weights, np.inf)
    seed = SELECTION, settings.seed
    families = held_out_scenarios(grid, seed, 16, events=settings.events, every_source=False)
    families.pop(OUTAGES, None)  # plain outages are kept for validation
    scenarios = [scenario for family in families.values() for scenario in family]
    errors = compare(
        model.fine, scenarios, sample_times(settings.horizon_s, SAMPLE_S)
    ).relative_error
    return _Candidate(weights, float(np.quantile(errors, 0.9)))


def _signal_sizes(tapes: Tapes, linear: Weights) -> Reals:
    """Roughly how far each signal swings, so that a fresh unit bends within that range."""
    dp, dq, dv = np.quantile(np.abs(tapes.inputs[:, ::10, 0]), 0.98, axis=(0, 1))
    hidden_states = linear["linear"].shape[1] - VOLTAGE_RATES
    speed = np.diff(np.unwrap(np.angle(tapes.voltage)), axis=1) / CHECK_EVERY_S
    sizes = [dp, dq, dv, dv] + [np.quantile(np.abs(speed), 0.95)] * hidden_states
    return np.maximum(sizes, 1e-3)
