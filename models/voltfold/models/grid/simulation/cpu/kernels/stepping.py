"""One adaptive Runge-Kutta step, in which every lane has its own time and step size."""

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import larger, smaller, update
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.fixed_point import solve
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    absolute,
    any_of,
    below,
    both,
    but_not,
    either,
    get,
    get_pair,
    pair,
    put,
    splat,
    where,
)
from voltfold.models.grid.simulation.cpu.kernels.monitors import (
    monitor_load_break,
    monitor_signals,
    monitor_swing,
)
from voltfold.models.grid.simulation.cpu.kernels.records import (
    INTERPOLANT_TERMS,
    STAGES,
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.kernels.step_size import (
    SWING_MEMORY,
    allowed_error,
    choose_next_step,
)
from voltfold.models.grid.simulation.cpu.kernels.tsitouras import (
    DENSE_OUTPUT_WEIGHTS,
    ERROR_WEIGHTS,
    NODES,
    STAGE_WEIGHTS,
)
from voltfold.models.grid.simulation.cpu.kernels.units import set_emfs, set_rates
from voltfold.models.ode import dormand_prince as rk

LAST = STAGES - 1
USUAL_STEP_S = 0.025  # that `Fixed.power_scale` is meant for


@inlined
def _longer_part(a: Lanes) -> Lanes:
    return larger(absolute(a.real), absolute(a.imag))


@inlined
def distance_from_equilibrium(fixed: Fixed, work: Stepper) -> Lanes:
    """The furthest that any state but an angle has been, counting `work.trial`."""
    distance = get(work.amplitude, 0)
    for j in range(fixed.angles, len(work.state), 2):
        offset = get_pair(work.trial, j) - get_pair(work.equilibrium, j)
        distance = larger(distance, _longer_part(offset))
    return distance


@inlined
def _weighted_slopes(work: Stepper, j: int, weights: Reals, stages: int) -> Lanes:
    """Of the slopes of states j and j + 1."""
    slopes, states = work.slopes, len(work.state)
    total = get_pair(slopes, j) * weights[0]
    if stages > 1:
        total += get_pair(slopes, j + states) * weights[1]
    if stages > 2:
        total += get_pair(slopes, j + 2 * states) * weights[2]
    if stages > 3:
        total += get_pair(slopes, j + 3 * states) * weights[3]
    if stages > 4:
        total += get_pair(slopes, j + 4 * states) * weights[4]
    if stages > 5:
        total += get_pair(slopes, j + 5 * states) * weights[5]
    if stages > 6:
        total += get_pair(slopes, j + 6 * states) * weights[6]
    return total


@inlined
def _guess_compensation(
    fixed: Fixed, net: Solver, work: Stepper, stage: int, step_s: Lanes
) -> None:
    """By linear extrapolation from the step's start and the nearest other point that is known."""
    last_s = get(work.last_step_s, 0)
    reach = where(above(last_s, 0.0), step_s * -NODES[1] / last_s, 0.0)
    other = work.compensation_before
    if stage > 1:
        other, reach = net.compensation, splat(NODES[stage] / NODES[stage - 1])
    for k in range(len(fixed.loaded)):
        start = get(work.compensation_after, k)
        put(net.applied, fixed.loaded[k], start + (get(other, k) - start) * reach)


@inlined
def _error_and_swing(work: Stepper, step_s: Lanes) -> tuple[Lanes, Lanes]:
    """The step's largest error, and the largest third difference of a state, now or lately."""
    error, swing, total = splat(0.0), get(work.swing, 0) * SWING_MEMORY, pair(0.0, 0.0)
    for j in range(0, len(work.state), 2):
        slope = _weighted_slopes(work, j, ERROR_WEIGHTS, STAGES)
        ends = get_pair(work.slopes, j) + get_pair(work.slopes, LAST * len(work.state) + j)
        change = get_pair(work.trial, j) - get_pair(work.state, j)
        swing = larger(swing, _longer_part(change * 2.0 - ends * step_s))
        error, total = larger(error, _longer_part(slope)), total + slope
    return (error + (total.real + total.imag) * 0.0) * step_s, swing  # the sum passes on any NaN


@inlined
def try_step(
    layout: Layout,
    fixed: Fixed,
    units: UnitTable,
    events: EventTable,
    net: Solver,
    work: Stepper,
    lanes: Lanes,
) -> None:
    start_s = get(work.time_s, 0)
    limit_s = smaller(get(work.next_event_s, 0), events.time_s[-1])
    reaches_limit = below(limit_s - start_s, get(work.step_s, 0) * 1.05)
    step_s = where(reaches_limit, limit_s - start_s, get(work.step_s, 0))
    allowed = allowed_error(events, get(work.amplitude, 0), get(work.swing, 0))
    allowed = allowed * smaller(1.0, USUAL_STEP_S / step_s)  # a power error lasts the whole step
    mismatch_pu = larger(fixed.mismatch_pu, allowed * fixed.power_scale)

    failed = but_not(lanes, lanes)
    for stage in range(1, STAGES):
        weights = STAGE_WEIGHTS[stage]
        for j in range(0, len(work.state), 2):
            put(
                work.trial,
                j,
                get_pair(work.state, j) + _weighted_slopes(work, j, weights, stage) * step_s,
            )
        _guess_compensation(fixed, net, work, stage, step_s)
        set_emfs(units, work)
        trying = but_not(lanes, failed)
        failed = either(failed, solve(layout, fixed, net, trying, mismatch_pu))
        set_rates(layout, fixed, units, net, work, stage)

    error, swing = _error_and_swing(work, step_s)
    amplitude = distance_from_equilibrium(fixed, work)
    error = error / allowed_error(events, amplitude, swing)
    error = where(either(failed, above(error, 1e9)), 1e9, error)

    accepted = both(lanes, below(error, 1.0))
    update(work.unsolved, 0, but_not(lanes, accepted), where(failed, 1.0, 0.0))
    choose_next_step(work, lanes, step_s, error, failed)
    # A step that an event cut short says nothing about the size that would do.
    update(work.step_s, 0, both(accepted, reaches_limit), splat(rk.FIRST_STEP_S))
    if any_of(accepted):
        update(work.time_s, 0, accepted, where(reaches_limit, limit_s, start_s + step_s))
        update(work.amplitude, 0, accepted, amplitude)
        update(work.swing, 0, accepted, swing)
        accept(fixed, events, net, work, accepted, start_s, step_s)


@inlined
def accept(
    fixed: Fixed,
    events: EventTable,
    net: Solver,
    work: Stepper,
    lanes: Lanes,
    start_s: Lanes,
    step_s: Lanes,
) -> None:
    """Makes `work.trial`, with the last stage's slopes and signals, the state of these lanes."""
    update(work.last_start_s, 0, lanes, start_s)
    update(work.last_step_s, 0, lanes, step_s)
    for j in range(0, len(work.state), 2):
        old, new = get_pair(work.state, j), get_pair(work.trial, j)
        first, last = get_pair(work.slopes, j), get_pair(work.slopes, LAST * len(work.state) + j)
        slot = j // 2 * INTERPOLANT_TERMS
        if slot < len(work.interpolant):
            change = new - old
            lead = first * step_s - change
            update(work.interpolant, slot, lanes, old)
            update(work.interpolant, slot + 1, lanes, change)
            update(work.interpolant, slot + 2, lanes, lead)
            update(work.interpolant, slot + 3, lanes, change - last * step_s - lead)
            update(
                work.interpolant,
                slot + 4,
                lanes,
                _weighted_slopes(work, j, DENSE_OUTPUT_WEIGHTS, STAGES) * step_s,
            )
        put(work.state, j, where(lanes, new, old))
        put(work.slopes, j, where(lanes, last, first))
    for k in range(len(fixed.loaded)):
        update(work.compensation_before, k, lanes, get(work.compensation_after, k))
        update(work.compensation_after, k, lanes, get(net.compensation, k))
    monitor_signals(fixed, work, lanes)
    if events.monitors_swing:
        monitor_swing(fixed, net, work, lanes)
    monitor_load_break(fixed, net, work, lanes, get(work.time_s, 0))


@inlined
def interpolate(fixed: Fixed, work: Stepper, time_s: Lanes) -> None:
    """Sets `work.dense_output`, for a time within each lane's last step."""
    step_s, interpolant = get(work.last_step_s, 0), work.interpolant
    s = where(above(step_s, 0.0), (time_s - get(work.last_start_s, 0)) / step_s, 1.0)
    r, pairs = 1.0 - s, len(interpolant) // INTERPOLANT_TERMS
    for j in range(pairs):
        slot = j * INTERPOLANT_TERMS
        inner = get(interpolant, slot + 3) + get(interpolant, slot + 4) * r
        middle = get(interpolant, slot + 1) + (get(interpolant, slot + 2) + inner * s) * r
        put(work.dense_output, 2 * j, get(interpolant, slot) + middle * s)
    for k in range(len(fixed.loaded)):
        compensation = get(work.compensation_before, k) * r + get(work.compensation_after, k) * s
        put(work.dense_output, 2 * (pairs + k), compensation)
