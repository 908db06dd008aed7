"""One adaptive Runge-Kutta step, in which every lane has its own time and step size."""

import math

from voltfold.models import dormand_prince as rk
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.fixed_point import solve
from voltfold.models.grid.compiled.jit import inlined, kernel
from voltfold.models.grid.compiled.lanes import (
    Lanes,
    above,
    absolute,
    any_of,
    below,
    both,
    get,
    larger,
    put,
    smaller,
    splat,
    sqrt,
    squared,
    where,
)
from voltfold.models.grid.compiled.records import STAGES, Fixed, Law, Script, Solver, Stepper
from voltfold.models.grid.compiled.sources import evaluate_sources

LAST = STAGES - 1


@inlined
def _allowed_error(script: Script, amplitude: Lanes) -> Lanes:
    return larger(rk.SMALLEST_ERROR, smaller(rk.LARGEST_AMPLITUDE, amplitude) * script.tolerance)


@inlined
def _distance_from_rest(fixed: Fixed, work: Stepper) -> Lanes:
    distance = get(work.amplitude, 0)
    for j in range(len(work.state)):
        distance = larger(distance, absolute(get(work.trial, j) - fixed.rest_state[j]))
    return distance


@inlined
def try_step(
    layout: Layout, fixed: Fixed, law: Law, script: Script, net: Solver, work: Stepper
) -> None:
    """In the chosen lanes. Afterwards `net.failed` tells where a stage had no solution."""
    states, chosen = len(work.state), above(get(work.chosen, 0), 0.0)
    start_s = get(work.time_s, 0)
    limit_s = smaller(get(work.next_act_s, 0), script.time_s[-1])
    reaches_limit = below(limit_s - start_s, get(work.step_s, 0) * 1.05)
    step_s = where(reaches_limit, limit_s - start_s, get(work.step_s, 0))
    allowed = _allowed_error(script, get(work.amplitude, 0))
    mismatch_pu = larger(fixed.mismatch_pu, allowed * fixed.power_scale)

    solvable = chosen
    for i in range(layout.solved):
        put(net.excess, i, get(work.excess_after, i))
    for stage in range(1, STAGES):
        for j in range(states):
            slope = splat(0.0)
            for earlier in range(stage):
                slope += get(work.slopes, earlier * states + j) * rk.STAGE_WEIGHTS[stage, earlier]
            put(work.trial, j, get(work.state, j) + slope * step_s)
        solve(layout, fixed, net, work.trial, solvable, mismatch_pu)
        solvable = both(solvable, below(get(net.failed, 0), 0.5))
        evaluate_sources(layout, fixed, law, net, work, stage)
    put(net.failed, 0, where(solvable, 0.0, 1.0))

    error, total = splat(0.0), splat(0.0)
    for j in range(states):
        slope = splat(0.0)
        for stage in range(STAGES):
            slope += get(work.slopes, stage * states + j) * rk.ERROR_WEIGHTS[stage]
        error, total = larger(error, absolute(slope)), total + slope
    error = (
        (error + total * 0.0) * step_s / _allowed_error(script, _distance_from_rest(fixed, work))
    )
    error = where(both(solvable, below(where(above(error, 1e9), 2e9, error), 1e9)), error, 1e9)

    # The power -3/16 stands in for the textbook -1/5, because square roots vectorise.
    root = sqrt(sqrt(sqrt(error + 1e-30)))
    factor = smaller(rk.MOST_GROWTH, larger(rk.MOST_SHRINK, rk.SAFETY / (root * sqrt(root))))
    accepted = both(chosen, below(error, 1.0))
    # A step that an event cut short says nothing about the size that would do.
    next_s = where(both(accepted, reaches_limit), rk.FIRST_STEP_S, step_s * factor)
    put(work.step_s, 0, where(chosen, next_s, get(work.step_s, 0)))
    if any_of(accepted):
        put(
            work.time_s,
            0,
            where(accepted, where(reaches_limit, limit_s, start_s + step_s), start_s),
        )
        accept(layout, fixed, net, work, accepted, start_s, step_s)


@kernel
def accept(
    layout: Layout,
    fixed: Fixed,
    net: Solver,
    work: Stepper,
    lanes: Lanes,
    start_s: Lanes,
    step_s: Lanes,
) -> None:
    """Makes `work.trial`, with the last stage's slopes and signals, the state of these lanes."""
    states = len(work.state)
    put(work.last_start_s, 0, where(lanes, start_s, get(work.last_start_s, 0)))
    put(work.last_step_s, 0, where(lanes, step_s, get(work.last_step_s, 0)))
    put(work.amplitude, 0, where(lanes, _distance_from_rest(fixed, work), get(work.amplitude, 0)))
    for j in range(states):
        old, new = get(work.state, j), get(work.trial, j)
        first, last = get(work.slopes, j), get(work.slopes, LAST * states + j)
        bulge = splat(0.0)
        for stage in range(STAGES):
            bulge += get(work.slopes, stage * states + j) * rk.BULGE_WEIGHTS[stage]
        change = new - old
        lead = first * step_s - change
        terms = old, change, lead, change - last * step_s - lead, bulge * step_s
        for term in range(len(terms)):
            slot = term * states + j
            put(work.curve, slot, where(lanes, terms[term], get(work.curve, slot)))
        put(work.state, j, where(lanes, new, old))
        put(work.slopes, j, where(lanes, last, first))
    for i in range(layout.solved):
        after = get(work.excess_after, i)
        put(work.excess_before, i, where(lanes, after, get(work.excess_before, i)))
        put(work.excess_after, i, where(lanes, get(net.excess, i), after))
    _watch_signals(fixed, work, lanes)
    watch_load_break(layout, fixed, net, work, lanes, get(work.time_s, 0))


@inlined
def _watch_signals(fixed: Fixed, work: Stepper, lanes: Lanes) -> None:
    time_s = get(work.time_s, 0)
    for j in range(len(work.signals)):
        value = where(lanes, get(work.signals, j), 0.0)  # 0, the value at rest, is in every range
        put(work.lowest, j, smaller(get(work.lowest, j), value))
        put(work.highest, j, larger(get(work.highest, j), value))
        beyond = larger(fixed.signal_limits[j, 0] - value, value - fixed.signal_limits[j, 1])
        left_s = where(above(beyond, 0.0), time_s, math.inf)
        put(work.left_range_s, j, smaller(get(work.left_range_s, j), left_s))


@inlined
def watch_load_break(
    layout: Layout, fixed: Fixed, net: Solver, work: Stepper, lanes: Lanes, time_s: Lanes
) -> None:
    first_s = get(work.load_break_s, 0)
    for i in range(len(layout.row)):
        low = both(lanes, below(squared(get(net.v, i)), fixed.load_break_pu**2))
        if any_of(low):
            size = squared(get(net.load_power, i)) + squared(get(net.load_current, i))
            first_s = where(both(low, above(size, 0.0)), smaller(first_s, time_s), first_s)
    put(work.load_break_s, 0, first_s)


@inlined
def interpolate(layout: Layout, net: Solver, work: Stepper, time_s: float) -> None:
    """Sets `work.trial`, and a guess of the excess, at a time within each lane's last step."""
    states, step_s = len(work.state), get(work.last_step_s, 0)
    s = where(above(step_s, 0.0), (time_s - get(work.last_start_s, 0)) / step_s, 1.0)
    r, curve = 1.0 - s, work.curve
    for j in range(states):
        inner = get(curve, 3 * states + j) + r * get(curve, 4 * states + j)
        middle = get(curve, states + j) + r * (get(curve, 2 * states + j) + s * inner)
        put(work.trial, j, get(curve, j) + s * middle)
    for i in range(layout.solved):
        put(net.excess, i, get(work.excess_before, i) * r + get(work.excess_after, i) * s)
