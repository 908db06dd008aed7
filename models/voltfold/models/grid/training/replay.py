"""A model against recordings, on the engine that serves it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.repeats import first_event_s
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.events import SetpointStep
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.surrogate.card import Score, Validation
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.training.cleaning import starts_at_rest
from voltfold.models.grid.training.comparison import Comparison, compare_voltages, mean_squared
from voltfold.models.grid.training.envelope import BAD_ERROR, MARGIN, envelope_limits
from voltfold.models.grid.training.recorded.loop_fit import yardsticks
from voltfold.models.grid.training.split import Split
from voltfold.models.grid.training.validation import score_of

HELD_OUT = "held-out runs"
NOISE_ALLOWANCE = 1.03  # its estimate is about this uncertain


class Replay(NamedTuple):
    comparison: Comparison
    swing_error: float
    drift_error: float
    # (run,) each one's part of the squared error in the fit's own measure, less what noise explains
    excess: Reals


def replay(model: Surrogate, runs: Sequence[Run], noise_pu: float) -> Replay:
    """A run that the model does not finish counts, from there on, as if nothing had changed."""
    grid, comparisons, squares = model.grid, [], []
    for run in runs:
        at_rest = starts_at_rest(grid, run, noise_pu)
        rollouts = _roll_out(model, run, at_rest)
        start = grid.operating_point if at_rest else run.voltages[0]
        true = run.voltages[None]
        finished = np.array([rollouts.outcomes[0].status != "islanded"])
        comparisons.append(compare_voltages(model, rollouts, true, start[None], finished))
        ours = np.where(np.isnan(rollouts.voltages), start, rollouts.voltages)
        our_swing, true_swing = (_unturned(v, start) for v in (ours, true))
        differences = our_swing - true_swing, true_swing - start, ours - true, true - start
        squares.append([len(run.time_s) * mean_squared(d)[0] for d in differences])
    errors, sizes = np.array(squares).T[::2], np.array(squares).T[1::2]
    swing, drift = np.sqrt(errors.sum(axis=1) / sizes.sum(axis=1).clip(min=1e-20))
    noise = (NOISE_ALLOWANCE * noise_pu) ** 2 * np.array([len(run.time_s) for run in runs])
    excess = ((errors - noise) / yardsticks(*sizes)).sum(axis=0)
    return Replay(Comparison.joined(comparisons), float(swing), float(drift), excess)


def validate_on_runs(
    model: Surrogate, split: Split, noise_pu: float
) -> tuple[Surrogate, Validation]:
    """Scores come from the held-out runs alone.

    Those are too few to span an envelope. If the model holds up on them, the other runs that it
    reproduces vouch for their ranges too.
    """
    held_out = replay(model, split.held_out, noise_pu)
    parts, runs = [held_out.comparison], split.held_out
    if _without_noise(parts[0], noise_pu).typical_error < BAD_ERROR:
        runs = runs + split.fitting + split.selection
        parts.append(replay(model, split.fitting + split.selection, noise_pu).comparison)
    seen = _without_noise(Comparison.joined(parts), noise_pu)
    limits = envelope_limits(seen, BAD_ERROR).reshape(len(model.grid.sources), -1, 2)
    score: Score = score_of(held_out.comparison, None).model_copy(
        update={"swing_error": held_out.swing_error, "drift_error": held_out.drift_error}
    )
    validation = Validation(
        scores={HELD_OUT: score},
        typical_error=held_out.comparison.typical_error,
        horizon_s=max(float(run.time_s[-1]) for run in split.held_out),
        held_out_runs=tuple(run.name for run in split.held_out),
        disturbed_s=(1 + MARGIN)
        * max(run.time_s[-1] - first_event_s(run) for run in split.held_out),
        setpoint_buses=_confirmed_setpoints(model.grid, runs, seen),
    )
    return replace(model, envelope=Envelope.of(limits, validation)), validation


def _confirmed_setpoints(grid: Grid, runs: list[Run], result: Comparison) -> tuple[str, ...]:
    """The sources whose set points were stepped, in runs that the model all got right."""
    right: dict[str, bool] = {}
    for run, error in zip(runs, result.relative_error, strict=True):
        for event in run.events:
            if isinstance(event, SetpointStep):
                bus = grid.sources[grid.source_at(event.bus, "bus")].bus
                right[bus] = right.get(bus, True) and error < BAD_ERROR
    return tuple(bus for bus, confirmed in right.items() if confirmed)


def _roll_out(model: Surrogate, run: Run, at_rest: bool) -> Rollouts:
    events = tuple(event for event in run.events if event.at_s <= run.time_s[-1])
    scenario = Scenario(None if at_rest else run.voltages[0], events=events, start="nearest")
    return model.fine.roll_out([scenario], run.time_s)


def _unturned(v: Complexes, start: Complexes) -> Complexes:
    """Without the turn that all buses share."""
    live = start != 0
    turn = np.angle((v[..., live] / start[live]).mean(axis=-1, keepdims=True))
    return np.asarray(v * np.exp(-1j * turn))


def _without_noise(result: Comparison, noise_pu: float) -> Comparison:
    """No model can predict the noise, so it is not held against one."""
    return result._replace(mse=(result.mse - noise_pu**2).clip(min=0))
