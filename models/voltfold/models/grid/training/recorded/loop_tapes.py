"""A run with the network linearised along it.

A model that is near the recording differs from it by little, so the network's answer to that
difference is linear. The closed loop then needs no network solve, and is exact to second order.
Pairs of a source's quantities lie side by side: (|v|, angle), (p, q) and (de, angle of e).
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import generation_jacobian
from voltfold.grid_cases.recordings.repeats import first_event_s
from voltfold.grid_cases.recordings.runs import Run
from voltfold.models.grid.training.recorded.cleaning import manifold_along
from voltfold.models.grid.training.stretches import Stretch, sample_points, stretches_of

# Every sample counts soon after an event, where the fast states show; later, fewer do.
BUSY_S, CHECK_EVERY_S, MOST_STEPS = 0.3, 0.059, 4
SPLINE_DEGREE = 3


class LoopTape(NamedTuple):
    starts_at_rest: bool
    quiet_s: float  # until the first disturbance
    step_s: Reals  # (step,)
    inputs: Reals  # (step, 3, source, 3): dp, dq, dv at the step's start, middle and end
    vm: Reals  # (step, 3, source) at the terminal; 1 where it is not readable
    angle: Reals  # (step, 3, source) unwrapped
    power: Complexes  # (step, 3, source) per unit of rating
    online: Flags  # (step, source)
    readable: Flags  # (step, source)
    stiffness: Reals  # (step, 2 source, 2 source): (p, q) by (|v|, angle)
    check_steps: Indices  # (check, MOST_STEPS) that lead up to it, padded in front with -1
    check_s: Reals  # (check,) the time that it stands for; 0 where there is no sample

    def until(self, horizon_s: float) -> "LoopTape":
        ends_s = np.cumsum(self.step_s)[self.check_steps[:, -1]]
        checks = np.searchsorted(ends_s, self.quiet_s + horizon_s) + 1
        steps = self.check_steps[:checks][-1, -1] + 1
        by_step = {name: getattr(self, name)[:steps] for name in self._fields[2:-2]}
        return self._replace(
            **by_step, check_steps=self.check_steps[:checks], check_s=self.check_s[:checks]
        )

    def of_source(self, source: int) -> "LoopTape":
        """The others' terminals then follow the recording."""
        one, pair = slice(source, source + 1), slice(2 * source, 2 * source + 2)
        return self._replace(
            inputs=self.inputs[:, :, one].copy(),
            vm=self.vm[..., one].copy(),
            angle=self.angle[..., one].copy(),
            power=self.power[..., one].copy(),
            online=self.online[:, one].copy(),
            readable=self.readable[:, one].copy(),
            stiffness=self.stiffness[:, pair, pair].copy(),
        )


class Coupling(NamedTuple):
    """What follows from a tape once the impedances are known. d is the model's e less `emf`."""

    emf: Reals  # (step, 3, 2 source) as recorded
    emf_slopes: Reals  # (step, 3, source, 2, 2) by r and x
    terminals: Reals  # (step, 2 source, 2 source) the terminals' change by d
    feedback: Reals  # (step, source, 3, 2 source) the change of dp, dq and dv by d


def loop_tape(grid: Grid, run: Run, starts_at_rest: bool, members: Indices) -> LoopTape | None:
    """Of the sources `members`. The others' terminals follow the recording."""
    if not (stretches := stretches_of(grid, run, SPLINE_DEGREE)):
        return None
    voltage = np.concatenate([s.voltage for s in stretches]).take(members, axis=2)
    readable = np.concatenate([np.isfinite(s.readable).all(axis=1) for s in stretches])
    readable = readable.take(members, axis=1)
    angle = np.angle(voltage).reshape(-1, len(members))
    for source, known in enumerate(np.repeat(readable, 3, axis=0).T):
        angle[known, source] = np.unwrap(angle[known, source])
    check_steps, check_s = _checks(stretches, run.time_s)
    if not check_s.any():
        return None
    return LoopTape(
        starts_at_rest=starts_at_rest,
        quiet_s=first_event_s(run) * starts_at_rest,
        step_s=np.concatenate([np.diff(s.knots_s) for s in stretches]),
        inputs=np.concatenate([s.inputs(grid).take(members, axis=2) for s in stretches]),
        vm=np.where(readable[:, None], np.abs(voltage), 1.0),
        angle=angle.reshape(voltage.shape),
        power=np.concatenate([s.power.take(members, axis=2) for s in stretches])
        * readable[:, None],
        online=np.concatenate(
            [np.tile(s.network.online[members], (len(s.power), 1)) for s in stretches]
        ),
        readable=readable,
        stiffness=np.concatenate([_stiffness(grid, run, s, members) for s in stretches]),
        check_steps=check_steps,
        check_s=check_s,
    )


def couple(grid: Grid, tape: LoopTape, impedance: Complexes) -> Coupling:
    """`impedance` is (source,), per unit of rating."""
    terminal = grid.operating_point[grid.source_rows]
    # Currents and e are relative to their terminal's angle.
    rest_current = np.asarray(
        np.conj(grid.source_power_pu / grid.ratings_pu) / np.abs(terminal), complex
    )
    current = np.asarray(tape.power.conj() / tape.vm, complex)
    rest = impedance * rest_current + np.abs(terminal)
    e = impedance * current + tape.vm
    emf = np.stack([np.abs(e) - np.abs(rest), tape.angle + np.angle(e)], axis=-1)
    emf = emf.reshape(*e.shape[:2], -1)
    emf_slopes = _polar_change(e, current)
    emf_slopes[..., 0, :] -= _polar_change(rest, rest_current)[:, 0]
    steps, count = tape.readable.shape
    e, vm, own = e[:, 1], tape.vm[:, 1], np.arange(count)
    stiffness = tape.stiffness.reshape(steps, count, 2, 2 * count)
    # e moves with p as with z / |v|, and with q as with -i times that.
    by_terminal = (_polar_change(e, impedance / vm) * [1, -1]) @ stiffness
    direct = _polar_change(e, np.asarray(1 - impedance * current[:, 1] / vm))
    direct[..., 1] = 0, 1
    blocks = by_terminal.reshape(steps, count, 2, count, 2)
    blocks[:, own, :, own, :] += direct.swapaxes(0, 1)
    known = np.repeat(tape.readable, 2, axis=1)
    known = known[:, :, None] & known[:, None, :]
    square = np.where(known, blocks.reshape(known.shape), np.eye(2 * count))
    terminals = np.linalg.inv(square) * known
    feedback = np.concatenate([stiffness @ terminals[:, None], terminals[:, ::2, None]], axis=2)
    return Coupling(emf, emf_slopes, terminals, feedback)


def _polar_change(e: Complexes, change: Complexes) -> Reals:
    """(..., 2, 2): of |e| and of its angle, when e moves by `change` and by i times it."""
    relative, size = change / e, np.abs(e)
    rows = [[size * relative.real, -size * relative.imag], [relative.imag, relative.real]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def _stiffness(grid: Grid, run: Run, stretch: Stretch, members: Indices) -> Reals:
    """At the sample nearest to each step, with all load buses solved for."""
    v, count, rows = run.voltages[stretch.samples], len(members), grid.source_rows[members]
    manifold, flat = manifold_along(grid, stretch.network, v), v.ravel()
    loads = manifold.constrained
    terminals = (np.arange(len(v))[:, None] * grid.size + rows).ravel()
    moves = v[:, rows, None] * np.eye(count)
    moves = np.stack([moves / np.abs(moves).clip(min=1e-9), 1j * moves], -1).reshape(-1, 2 * count)
    moves = (
        np.r_[moves.real, moves.imag]
        * np.tile(stretch.network.online[members], 2 * len(v))[:, None]
    )

    def slopes(rows: Indices, cols: Indices) -> csr_array:
        return generation_jacobian(manifold.admittance, manifold.loads, flat, rows, cols)

    power = slopes(terminals, terminals) @ moves
    if len(loads):
        factors = splu(slopes(loads, loads).tocsc())
        power -= slopes(terminals, loads) @ factors.solve(slopes(loads, terminals) @ moves)
    power = (
        np.moveaxis(power.reshape(2, len(v), count, -1), 0, 2)
        / grid.ratings_pu[members, None, None]
    )
    middles_s = (stretch.knots_s[:-1] + stretch.knots_s[1:]) / 2
    place = np.interp(middles_s, run.time_s[stretch.samples], np.arange(len(v)))
    return np.asarray(power.reshape(len(v), 2 * count, -1)[np.rint(place).astype(int)])


def _checks(stretches: list[Stretch], time_s: Reals) -> tuple[Indices, Reals]:
    ended, points = sample_points(stretches, time_s)
    sampled = set(ended[points % 3 == 2].tolist())
    ends_s = np.concatenate([s.knots_s[1:] for s in stretches])
    since_s = np.concatenate([s.knots_s[1:] - s.knots_s[0] for s in stretches])
    check_steps, check_s, first, last_s = [], [], 0, 0.0
    for step, end_s in enumerate(ends_s):
        due = step in sampled and (since_s[step] < BUSY_S or end_s - last_s > CHECK_EVERY_S)
        if due or step + 1 - first == MOST_STEPS:
            check_steps.append(
                [s if s >= first else -1 for s in range(step + 1 - MOST_STEPS, step + 1)]
            )
            check_s.append(min(end_s - last_s, 2 * CHECK_EVERY_S) * due)
            first, last_s = step + 1, end_s if due else last_s
    return np.array(check_steps, dtype=np.int64).reshape(-1, MOST_STEPS), np.array(check_s)
