"""Monitors of the units' signals, their angles and the load break."""

import math

from voltfold.models.grid.simulation.cpu.kernels.arithmetic import (
    complex_zero,
    conj,
    larger,
    smaller,
    squared,
    update,
)
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    any_of,
    below,
    both,
    but_not,
    either,
    get,
    put,
    splat,
    sqrt,
    where,
)
from voltfold.models.grid.simulation.cpu.kernels.records import Fixed, Solver, Stepper
from voltfold.models.grid.simulation.traces import LEAST_COHERENCE

LEAST_EMF_SHARE = 0.5  # of that in equilibrium


@inlined
def monitor_signals(fixed: Fixed, work: Stepper, lanes: Lanes) -> None:
    time_s = get(work.time_s, 0)
    for j in range(len(work.signals)):
        value = where(lanes, get(work.signals, j), 0.0)  # as in equilibrium
        put(work.lowest, j, smaller(get(work.lowest, j), value))
        put(work.highest, j, larger(get(work.highest, j), value))
        low, high = fixed.signal_limits[j, 0], fixed.signal_limits[j, 1]
        beyond = both(lanes, either(below(value, low), above(value, high)))
        if any_of(beyond):
            left_s = where(beyond, time_s, math.inf)
            put(work.left_range_s, j, smaller(get(work.left_range_s, j), left_s))


@inlined
def _turn(net: Solver, work: Stepper, unit: int) -> Lanes:
    """Its emf times the conjugate of that in equilibrium; 0 once it has tripped."""
    return (
        get(net.emf, unit) * conj(get(work.equilibrium_emf, unit)) * get(net.unit_state, unit).real
    )


@inlined
def monitor_swing(fixed: Fixed, net: Solver, work: Stepper, lanes: Lanes) -> None:
    """The furthest that a unit turns from the mean of all, or from an infinite bus.

    Two like halves that oppose each other leave no mean, which counts as half a turn.
    """
    mean = complex_zero(net.table) + (1 + 0j)
    if not fixed.has_slack:
        mean = complex_zero(net.table)
        for unit in range(len(fixed.unit_position)):
            mean += _turn(net, work, unit)
    cosine, total = splat(net.table, 1.0), splat(net.table, 0.0)
    for unit in range(len(fixed.unit_position)):
        relative = _turn(net, work, unit) * conj(mean)
        size = sqrt(squared(relative))
        cosine = smaller(cosine, where(above(size, 0.0), relative.real / size, 1.0))
        total += size
    if not fixed.has_slack:
        cosine = where(below(squared(mean), LEAST_COHERENCE * total), -1.0, cosine)
    update(work.swing_cosine, 0, lanes, smaller(get(work.swing_cosine, 0), cosine))


@inlined
def _rotor_turn(net: Solver, work: Stepper, unit: int) -> Lanes:
    """0 too while its emf has collapsed, as a close fault can then spin that without the rotor."""
    turn, at_rest = _turn(net, work, unit), squared(get(work.equilibrium_emf, unit))
    return where(below(squared(turn), at_rest * at_rest * LEAST_EMF_SHARE**2), 0j, turn)


@inlined
def _advance(net: Solver, work: Stepper, unit: int) -> Lanes:
    """Its turn over the last step, as a phasor."""
    return _rotor_turn(net, work, unit) * conj(get(work.last_turn, unit))


@inlined
def monitor_spread(fixed: Fixed, net: Solver, work: Stepper, lanes: Lanes) -> None:
    """How far the units have turned apart, past half a turn too. An infinite bus stays at 0."""
    common = complex_zero(net.table) + (1 + 0j)
    lead = lag = splat(net.table, 0.0)
    if not fixed.has_slack:
        common, lead, lag = complex_zero(net.table), lead - math.inf, lag + math.inf
        for unit in range(len(fixed.unit_position)):
            common += _advance(net, work, unit)
    for unit in range(len(fixed.unit_position)):
        own = _advance(net, work, unit) * conj(common)
        size = sqrt(squared(own))
        counts = but_not(lanes, below(size, 1e-30))
        # A Pade approximant of the angle, which is a little too small.
        angle_rad = own.imag * 3.0 / (size * 2.0 + own.real)
        turn_rad = get(work.turn_rad, unit) + where(counts, angle_rad, 0.0)
        put(work.turn_rad, unit, turn_rad)
        update(work.last_turn, unit, lanes, _rotor_turn(net, work, unit))
        lead = where(counts, larger(lead, turn_rad), lead)
        lag = where(counts, smaller(lag, turn_rad), lag)
    update(work.spread_rad, 0, lanes, lead - lag)


@inlined
def monitor_load_break(
    fixed: Fixed, net: Solver, work: Stepper, lanes: Lanes, time_s: Lanes
) -> None:
    first_s, lowest = get(work.load_break_s, 0), fixed.load_break_pu * fixed.load_break_pu
    for i in fixed.breaking:
        low = both(lanes, below(squared(get(net.v, i)), lowest))
        if any_of(low):
            size = squared(get(net.load_power, i)) + squared(get(net.load_current, i))
            first_s = where(both(low, above(size, 0.0)), smaller(first_s, time_s), first_s)
    put(work.load_break_s, 0, first_s)
