"""One adaptive Runge-Kutta step, in which every lane has its own time and step size."""

import math

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import (
    complex_zero,
    larger,
    longer_part,
    smaller,
    update,
)
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.fixed_point import solve
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined, kernel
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
    multiply_add,
    put,
    splat,
    where,
)
from voltfold.models.grid.simulation.cpu.kernels.monitors import (
    monitor_load_break,
    monitor_signals,
    monitor_spread,
    monitor_swing,
)
from voltfold.models.grid.simulation.cpu.kernels.records import (
    EARLIER,
    GUESS_TERMS,
    INTERPOLANT_TERMS,
    START,
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.kernels.step_size import (
    SWING_MEMORY,
    allowed_control_error,
    allowed_emf_error,
    choose_next_step,
)
from voltfold.models.grid.simulation.cpu.kernels.units import set_emfs, set_rates
from voltfold.models.ode import dormand_prince as rk

USUAL_STEP_S = 0.025  # that `Fixed.power_scale` is meant for


@inlined
def distance_from_equilibrium(fixed: Fixed, work: Stepper) -> Lanes:
    """The furthest that any state but an angle has been, counting `work.trial`."""
    distance = splat(work.state, 0.0)
    for j in range(fixed.angles, len(work.state), 2):
        offset = get_pair(work.trial, j) - get_pair(work.equilibrium, j)
        distance = larger(distance, longer_part(offset))
    return larger(get(work.amplitude, 0), distance)


@inlined
def fastest_rate(work: Stepper) -> Lanes:
    """Of any state, where the next step starts."""
    fastest = total = splat(work.state, 0.0)
    for j in range(len(work.state)):
        rate = absolute(get(work.slopes, j))
        fastest, total = larger(fastest, rate), total + rate
    return fastest + total * 0.0  # the sum passes on any NaN


@inlined
def _set_weights(work: Stepper, weights: Reals, step_s: Lanes) -> None:
    for stage in range(len(weights)):
        put(work.weights, stage, step_s * weights[stage])


@inlined
def _weighted_slopes(work: Stepper, j: int, stages: int) -> tuple[Lanes, Lanes]:
    """Of the four states from j, in pairs. So many sums side by side keep the processor busy."""
    slopes, weight = work.slopes, get(work.weights, 0)
    first, second = get_pair(slopes, j) * weight, get_pair(slopes, j + 2) * weight
    for stage in range(1, stages):
        j, weight = j + len(work.state), get(work.weights, stage)
        first = multiply_add(get_pair(slopes, j), weight, first)
        second = multiply_add(get_pair(slopes, j + 2), weight, second)
    return first, second


@inlined
def _set_trial(fixed: Fixed, work: Stepper, stage: int, step_s: Lanes) -> None:
    _set_weights(work, fixed.method.stage_weights[stage], step_s)
    for j in range(0, len(work.state), 4):
        first, second = _weighted_slopes(work, j, stage)
        put(work.trial, j, get_pair(work.state, j) + first)
        put(work.trial, j + 2, get_pair(work.state, j + 2) + second)


@inlined
def _extrapolate_compensation(fixed: Fixed, work: Stepper, step_s: Lanes) -> None:
    """To a step of this length before the start, from the last step."""
    last_s, count = get(work.last_step_s, 0), len(fixed.loaded)
    reach = splat(work.state, where(above(last_s, 0.0), step_s / last_s, 0.0))
    for k in range(count):
        start = get(work.compensations, START * count + k)
        earlier = multiply_add(get(work.compensation_before, k) - start, reach, start)
        put(work.compensations, EARLIER * count + k, earlier)


@inlined
def _guess_compensation(fixed: Fixed, net: Solver, work: Stepper, stage: int) -> None:
    rows, weights = fixed.method.guess_rows[stage], fixed.method.guess_weights[stage]
    for k in range(len(fixed.loaded)):
        guess = complex_zero(work.state)
        for term in range(GUESS_TERMS):
            known = get(work.compensations, rows[term] * len(fixed.loaded) + k)
            guess = multiply_add(known, weights[term], guess)
        put(net.applied, fixed.loaded[k], guess)


@inlined
def _third_difference(work: Stepper, j: int, step_s: Lanes) -> Lanes:
    last = len(work.slopes) - len(work.state)
    ends = get_pair(work.slopes, j) + get_pair(work.slopes, last + j)
    return longer_part((get_pair(work.trial, j) - get_pair(work.state, j)) * 2.0 - ends * step_s)


@inlined
def _error_and_swing(work: Stepper, first: int, end: int, step_s: Lanes) -> tuple[Lanes, Lanes]:
    """Of these states: the step's largest error, and the largest third difference."""
    error = swing = splat(work.state, 0.0)
    total, own_s = complex_zero(work.state), splat(work.state, step_s)
    for j in range(first, end, 4):
        one, other = _weighted_slopes(work, j, len(work.weights))
        error = larger(error, larger(longer_part(one), longer_part(other)))
        third = larger(_third_difference(work, j, own_s), _third_difference(work, j + 2, own_s))
        swing, total = larger(swing, third), total + (one + other)
    return error + (total.real + total.imag) * 0.0, swing  # the sum passes on any NaN


@kernel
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
    method, amplitude = fixed.method, get(work.amplitude, 0)
    allowed = allowed_emf_error(fixed, events, amplitude, get(work.swing, 0), step_s)
    allowed = allowed * smaller(1.0, USUAL_STEP_S / step_s)  # a power error lasts the whole step
    mismatch_pu = larger(fixed.mismatch_pu, allowed * fixed.power_scale)

    failed = but_not(lanes, lanes)
    _extrapolate_compensation(fixed, work, step_s)
    for stage in range(1, len(work.weights)):
        _set_trial(fixed, work, stage, step_s)
        _guess_compensation(fixed, net, work, stage)
        set_emfs(units, work)
        failed = either(failed, solve(layout, fixed, net, but_not(lanes, failed), mismatch_pu))
        for k in range(len(fixed.loaded)):
            row = (START + stage) * len(fixed.loaded)
            put(work.compensations, row + k, get(net.compensation, k))
        set_rates(layout, fixed, units, net, work, stage)

    _set_weights(work, method.error_weights, step_s)
    of_emfs, own_swing = _error_and_swing(work, 0, fixed.emf_states, step_s)
    of_controls, other = _error_and_swing(work, fixed.emf_states, len(work.state), step_s)
    swing = larger(get(work.swing, 0) * SWING_MEMORY, larger(own_swing, other))
    amplitude = distance_from_equilibrium(fixed, work)
    error = of_emfs / allowed_emf_error(fixed, events, amplitude, swing, step_s)
    own = of_controls / allowed_control_error(fixed, events, amplitude, step_s)
    error = larger(error, own + error * 0.0)  # the sum passes on any NaN
    error = where(either(failed, above(error, 1e9)), 1e9, error)

    accepted = both(lanes, below(error, 1.0))
    update(work.unsolved, 0, but_not(lanes, accepted), where(failed, 1.0, 0.0))
    choose_next_step(method, work, lanes, step_s, error, failed)
    # A step that an event cut short says nothing about the size that would do.
    update(work.step_s, 0, both(accepted, reaches_limit), rk.FIRST_STEP_S)
    if any_of(accepted):
        update(work.time_s, 0, accepted, where(reaches_limit, limit_s, start_s + step_s))
        update(work.amplitude, 0, accepted, amplitude)
        update(work.swing, 0, accepted, swing)
        accept(fixed, events, net, work, accepted, start_s, step_s)


@inlined
def _set_interpolant(work: Stepper, j: int, lanes: Lanes, step_s: Lanes, bulge: Lanes) -> None:
    old, slot = get_pair(work.state, j), j // 2 * INTERPOLANT_TERMS
    last = get_pair(work.slopes, len(work.slopes) - len(work.state) + j)
    change = get_pair(work.trial, j) - old
    lead = get_pair(work.slopes, j) * step_s - change
    update(work.interpolant, slot, lanes, old)
    update(work.interpolant, slot + 1, lanes, change)
    update(work.interpolant, slot + 2, lanes, lead)
    update(work.interpolant, slot + 3, lanes, change - last * step_s - lead)
    update(work.interpolant, slot + 4, lanes, bulge)


@kernel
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
    _set_weights(work, fixed.method.dense_output_weights, step_s)
    own_s, last = splat(work.state, step_s), len(work.slopes) - len(work.state)
    for j in range(0, len(work.interpolant) // INTERPOLANT_TERMS * 2, 4):
        first, second = _weighted_slopes(work, j, len(work.weights))
        _set_interpolant(work, j, lanes, own_s, first)
        _set_interpolant(work, j + 2, lanes, own_s, second)
    for j in range(len(work.state)):
        update(work.state, j, lanes, get(work.trial, j))
        update(work.slopes, j, lanes, get(work.slopes, last + j))
    for k in range(len(fixed.loaded)):
        start = START * len(fixed.loaded) + k
        update(work.compensation_before, k, lanes, get(work.compensations, start))
        update(work.compensations, start, lanes, get(net.compensation, k))
    monitor_signals(fixed, work, lanes)
    if events.monitors_swing:
        monitor_swing(fixed, net, work, lanes)
    if any_of(below(get(work.slip_rad, 0), math.inf)):
        monitor_spread(fixed, net, work, lanes)
    monitor_load_break(fixed, net, work, lanes, get(work.time_s, 0))


@inlined
def interpolate(fixed: Fixed, work: Stepper, time_s: Lanes) -> None:
    """Sets `work.dense_output`, for a time within each lane's last step."""
    step_s, interpolant = get(work.last_step_s, 0), work.interpolant
    share = where(above(step_s, 0.0), (time_s - get(work.last_start_s, 0)) / step_s, 1.0)
    s, r = splat(interpolant, share), splat(interpolant, 1.0 - share)
    pairs, count = len(interpolant) // INTERPOLANT_TERMS, len(fixed.loaded)
    for j in range(pairs):
        slot = j * INTERPOLANT_TERMS
        value = multiply_add(get(interpolant, slot + 4), r, get(interpolant, slot + 3))
        value = multiply_add(value, s, get(interpolant, slot + 2))
        value = multiply_add(value, r, get(interpolant, slot + 1))
        put(work.dense_output, 2 * j, multiply_add(value, s, get(interpolant, slot)))
    for k in range(count):
        after = get(work.compensations, START * count + k) * s
        compensation = multiply_add(get(work.compensation_before, k), r, after)
        put(work.dense_output, 2 * (pairs + k), compensation)
