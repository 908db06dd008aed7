"""Which of some scenarios to record next, so that training learns most about all of them.

This is query by committee. Each scenario is played back to the ensemble's fits of each unit, as
training would see it. A run counts for every scenario whose disagreements it shows as strongly. The
choice is greedy, with diminishing returns, which keeps the runs diverse.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals, or_zero
from voltfold.grid_cases.devices.equations import POWER, REACTIVE_POWER, Equations
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE
from voltfold.models.grid.simulation.rollouts import Rollouts, roll_out
from voltfold.models.grid.surrogate.dispatches import ERROR_PER_DISTANCE, excesses
from voltfold.models.grid.surrogate.ensemble import ensemble_spread
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import slips_poles
from voltfold.models.grid.training.fitting.kind import size_of
from voltfold.models.grid.training.fitting.selection import FOLLOWING_SUBSTEPS
from voltfold.models.grid.training.fitting.uncertainty import MEMBERS
from voltfold.models.grid.training.fitting.warm_start import read_fits
from voltfold.models.grid.training.playback.data import playback_data
from voltfold.models.grid.training.playback.replay import Playback, Variants
from voltfold.models.grid.training.recorded import SPLINE_DEGREE
from voltfold.models.grid.training.split import HELD_OUT, GroupKeys, folds_of

FRAME_S, SCENARIOS_AT_ONCE = 0.02, 32
MOST_SETTLED = 0.8  # of a part's share, by one run that shows it as strongly as the scenario does
FEWEST_WITH_A_CHECK = 6  # runs, of which one is then held out if any can be
TINY = 1e-30
LIMIT = re.compile(r"_(max|min)_|limit_|_pu_per_s")  # in a parameter's name


class Gaps(NamedTuple):
    """What the subject does not know, each (scenario, part)."""

    sizes: Reals  # how strongly a run of the scenario would show it
    shares: Reals  # of the scenario's error estimate; they add up to 1 at most
    is_usable: Flags  # (scenario,) a fit has no use for a run that fails, slips or splits the grid


class Choice(NamedTuple):
    scenario: int
    covers: float  # the shares that it settles beyond the runs before it, over all scenarios


def gaps_of(subject: Surrogate | Grid, scenarios: Sequence[Scenario], t_end_s: float) -> Gaps:
    """With no ensemble to go by, all of a unit's movement is taken to be unknown."""
    time_s, parts = sample_times(t_end_s, FRAME_S), []
    gaps = partial(_movement, subject)
    if isinstance(subject, Surrogate) and subject.fits and not subject.dynamics_assumed:
        gaps = partial(_disagreement, subject)
    for first in range(0, len(scenarios), SCENARIOS_AT_ONCE):
        numbers = range(len(scenarios))[first : first + SCENARIOS_AT_ONCE]
        try:
            parts.append(gaps([scenarios[k] for k in numbers], time_s))
        except InputError as error:
            raise error.among(numbers) from None
    return Gaps._make(np.concatenate(each) for each in zip(*parts, strict=True))


def most_informative(
    gaps: Gaps, keys: Sequence[GroupKeys], dataset: Sequence[GroupKeys], count: int
) -> list[Choice]:
    """In the order in which to add them to the `dataset`, which decides their folds.

    No member of the ensemble sees its own fold, and one member in doubt leaves a verdict unsure.
    So each part needs runs in two folds.
    """
    squares, open_ = gaps.sizes**2, set(np.flatnonzero(gaps.is_usable).tolist())
    doubts = np.repeat(gaps.shares[None] / MEMBERS, MEMBERS, axis=0)  # (member, scenario, part)
    have, chosen, has_check = list(dataset), list[Choice](), False

    def settled_by(k: int) -> Reals:
        return np.asarray(MOST_SETTLED * np.minimum(squares[k] / (squares + TINY), 1))

    while len(chosen) < count:
        folds, known = (
            {k: folds_of([*have, keys[k]])[-1] for k in open_},
            {r.by_outage for r in have},
        )
        seen = dict(enumerate(doubts.sum(axis=0) - doubts))  # by a run's fold
        seen[HELD_OUT] = np.mean(list(seen.values()), axis=0)  # had it not had that turn
        gains = {k: float((seen[folds[k]] * settled_by(k)).sum()) for k in sorted(open_)}
        held_out = sorted((k for k in gains if folds[k] == HELD_OUT), key=gains.__getitem__)
        new_groups = [k for k in held_out if keys[k].by_outage not in known]
        # Behind a turn to be held out, a new group costs two runs.
        worth = {k: gains[k] for k in gains if folds[k] != HELD_OUT}
        worth |= {k: gains[k] / 2 for k in new_groups}
        if not worth:
            break
        best = max(worth, key=worth.__getitem__)
        # Promotion could not tell the better version by the dataset's few mild runs alone.
        needs_check = FEWEST_WITH_A_CHECK <= count == len(chosen) + 1 and not has_check
        if checks := new_groups if best in new_groups else held_out * needs_check:
            best, has_check = checks[(len(checks) - 1) // 2], True  # an ordinary one
            chosen.append(Choice(best, 0.0))
        else:
            chosen.append(Choice(best, gains[best]))
            doubts[np.arange(MEMBERS) != folds[best]] *= 1 - settled_by(best)
        open_.remove(best)
        have.append(keys[best])
    return chosen


def _disagreement(model: Surrogate, scenarios: Sequence[Scenario], time_s: Reals) -> Gaps:
    envelope, grid = model.envelope, model.grid
    assert envelope is not None, "stored models are validated"
    ours = model.roll_out(scenarios, time_s)
    sizes = _in_playback(model, scenarios, ours)
    spread = ensemble_spread(ours, model.ensemble, np.arange(len(scenarios)))
    beyond = np.array(
        [excesses(grid, each.snapshot or grid, envelope.operating_ranges) for each in scenarios]
    ).reshape(len(scenarios), -1)
    beyond = np.c_[beyond, -beyond].clip(min=0)
    # The three terms of the error estimate. No run takes the least error away.
    by_spread = (envelope.calibration.spread_factor * spread[:, None]) ** 2
    by_dispatch = (ERROR_PER_DISTANCE * beyond.max(axis=1, keepdims=True)) ** 2
    variance = by_spread + by_dispatch + envelope.calibration.least_error**2 + TINY
    shares = np.c_[by_spread * _shares(sizes), by_dispatch * _shares(beyond)] / variance
    return Gaps(np.c_[sizes, beyond], shares, _is_usable(ours))


def _movement(subject: Surrogate | Grid, scenarios: Sequence[Scenario], time_s: Reals) -> Gaps:
    if isinstance(subject, Surrogate):
        run = subject.roll_out
    else:
        run = partial(roll_out, CompiledEngine.simulator(subject, MODEL_TOLERANCE))
    ours = run(scenarios, time_s, unit_outputs=True)
    powers = ours.traces.units[..., [POWER, REACTIVE_POWER]].reshape(
        len(scenarios), len(time_s), -1
    )
    sizes = np.sqrt((or_zero(powers - powers[:, :1]) ** 2).mean(axis=1))
    return Gaps(sizes, _shares(sizes), _is_usable(ours))


def _in_playback(model: Surrogate, scenarios: Sequence[Scenario], ours: Rollouts) -> Reals:
    """(scenario, part) how far the members' currents are from the model's.

    In closed loop, one unit's error would show in all others, and most near a loss of synchronism.
    """
    grid, units, kept = model.grid, model.units, read_fits(model.fit_record)
    runs = (
        Run("", ours.time_s, v, each.events, each.snapshot).keeping(slice(max(end, 1)))
        for each, v, end in zip(scenarios, ours.voltages, ours.traces.samples, strict=True)
    )
    data, found = playback_data(grid, ((run, True) for run in runs), SPLINE_DEGREE), []
    for k, unit in enumerate(units.units):
        source, members = (
            units.source[k],
            model.ensemble[:, slice(*units.first_parameter[k : k + 2])],
        )
        parts = _parts(units.equations[k], (members != unit.parameters).any(axis=0))
        found.append(squares := np.zeros((len(scenarios), len(parts))))
        if not (len(parts) and data[source].is_recorded):
            continue
        beside = units.units[slice(*units.first_unit[source : source + 2])]
        playback = Playback(
            data[source],
            unit.rating_pu,
            sum(each.rating_pu * size_of(each) for each in beside),
            grid.frequency_hz,
            [each for each in beside if each is not unit],
            kept[unit.bus].substeps if unit.bus in kept else FOLLOWING_SUBSTEPS,
        )
        table = np.vstack([unit.parameters, *np.where(parts[:, None], members, unit.parameters)])
        impedance_pu = np.full(len(table), unit.generator.impedance_pu)
        residuals = playback.residuals(Variants(units.equations[k], table.T, impedance_pu))[1]
        apart = or_zero(residuals[:, 1:] - residuals[:, :1]).clip(-1e3, 1e3)
        by_run = np.add.reduceat(apart**2, playback.first_rows[:-1])
        squares[playback.runs] = by_run.reshape(-1, len(parts), len(members)).mean(axis=2)
    return np.sqrt(np.hstack(found))


def _parts(equations: Equations, differs: Flags) -> Flags:
    """(part, parameter) each limit by itself, as only some runs reach it, and then all else."""
    places = [place for name, place in equations.parameters.items() if LIMIT.search(name)]
    parts = np.zeros((len(places) + 1, len(differs)), dtype=bool)
    for part, place in zip(parts, places, strict=False):
        part[place] = True
    parts[-1] = ~parts.any(axis=0)
    return np.asarray(parts[(parts & differs).any(axis=1)])


def _shares(sizes: Reals) -> Reals:
    return np.asarray(sizes**2 / ((sizes**2).sum(axis=1, keepdims=True) + TINY))


def _is_usable(rollouts: Rollouts) -> Flags:
    each = zip(rollouts.outcomes, rollouts.timelines, strict=True)
    is_whole = [outcome.status == "ok" and not timeline.first_split for outcome, timeline in each]
    return np.asarray(np.array(is_whole) & ~slips_poles(rollouts))
