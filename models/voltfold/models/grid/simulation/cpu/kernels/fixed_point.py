"""Solves every lane's load buses by the compensation method, with Aitken's relaxation.

Each load's admittance in equilibrium is part of the factorised matrix. What it draws beyond that,
the compensation current, is iterated: v = LU^-1 (drive - compensation(v)). The extra admittance
depends only on |v| and is zero in equilibrium, so the iteration contracts quickly and does not mind
the whole grid turning.
"""

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.network.loads import SMALLEST_VM_PU
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import (
    complex_zero,
    conj,
    larger,
    smaller,
    squared,
    update,
)
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout, Slots
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined, kernel
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    any_of,
    below,
    both,
    but_not,
    either,
    get,
    multiply_add,
    pair,
    put,
    splat,
    sqrt,
    where,
)
from voltfold.models.grid.simulation.cpu.kernels.newton import (
    compensation_at,
    factorise,
    solve_by_newton,
)
from voltfold.models.grid.simulation.cpu.kernels.records import Fixed, Solver

MAX_PASSES = 40  # costs about as much as Newton's method
MIN_RELAXATION, MAX_RELAXATION = 0.5, 2.5  # positive, so that the lower solution still repels


@kernel
def refresh(layout: Layout, fixed: Fixed, net: Solver) -> None:
    """Derives all that follows from the lanes' tables, after one has been edited."""
    for i in range(layout.solved):
        put(net.free, i, 1.0 - get(net.at_zero_volts, i).real)
        put(net.point, i, get(net.equilibrium_voltage, i))
    for i in fixed.unit_position:
        put(net.source_shunt, i, 0j)
    for unit, i in enumerate(fixed.unit_position):
        online = pair(get(net.unit_state, unit).real, 0.0)
        shunt = online * fixed.unit_admittance[unit]
        put(net.source_shunt, i, get(net.source_shunt, i) + shunt)
        if fixed.holds_bus[unit]:
            put(net.unit_gain, unit, online)
            put(net.free, i, get(net.free, i) * (1.0 - online.real))
        else:
            put(net.unit_gain, unit, shunt * get(net.free, i))
    factorise(layout, fixed, net, 0.0)
    forward, backward = fixed.sweeps.forward, fixed.sweeps.backward
    for k, i in enumerate(forward.row):
        per_pivot = get(net.blocks, 2 * i)
        put(net.per_pivot, i, per_pivot)
        for unit in range(fixed.unit_span[i, 0], fixed.unit_span[i, 1]):
            put(net.emf_gain, unit, per_pivot * get(net.unit_gain, unit))
        for term in range(forward.term_start[k], forward.term_start[k + 1]):
            put(net.lower, term, per_pivot * get(net.blocks, 2 * forward.factor[term]) * -1.0)
    for term, slot in enumerate(backward.factor):
        put(net.upper, term, get(net.blocks, 2 * slot) * -1.0)
    for k, i in enumerate(fixed.loaded):
        gain = get(net.per_pivot, i) * get(net.free, i)
        put(net.power_gain, k, gain * conj(get(net.load_power, i)))
        put(net.current_gain, k, gain * conj(get(net.load_current, i)))
        vm = sqrt(squared(get(net.equilibrium_voltage, i)))
        put(net.equilibrium_per_vm, k, 1.0 / larger(fixed.load_break_pu, vm))
        put(net.pivot_size, k, 1.0 / squared(get(net.per_pivot, i)))


@inlined
def _plus_terms(
    total: Lanes, gains: Reals, columns: Slots, v: Reals, first: int, last: int
) -> Lanes:
    """In two sums, so that no term waits for more than one operation of the one before."""
    turned = complex_zero(gains)
    while first < last:
        gain, own = get(gains, first), get(v, columns[first])
        total, turned = multiply_add(own, gain.real, total), multiply_add(own, gain.imag, turned)
        first += 1
    return pair(total.real - turned.imag, total.imag + turned.real)


@inlined
def _into_network(layout: Layout, net: Solver, first: int, i: int) -> Lanes:
    """The current from position i, over its entries from `first`."""
    zero, last = complex_zero(net.admittance), layout.entry_start[i + 1]
    return _plus_terms(zero, net.admittance, layout.entry_column, net.v, first, last)


@inlined
def _set_drive(layout: Layout, fixed: Fixed, net: Solver) -> None:
    for unit in range(len(fixed.unit_position)):
        i = fixed.unit_position[unit]
        if i >= layout.solved:
            put(net.v, i, get(net.emf, unit))
    for k in range(len(fixed.driven)):
        i = fixed.driven[k]
        drive = complex_zero(net.drive)
        for unit in range(fixed.unit_span[i, 0], fixed.unit_span[i, 1]):
            drive += get(net.emf_gain, unit) * get(net.emf, unit)
        put(net.drive, i, drive)
        if layout.entry_held[i] < layout.entry_start[i + 1]:
            to_held = _into_network(layout, net, layout.entry_held[i], i) * get(net.free, i)
            put(net.drive, i, drive - to_held * get(net.per_pivot, i))


@inlined
def _sweep(fixed: Fixed, net: Solver) -> None:
    """Sets `net.v` along the paths, for the applied compensation."""
    v, sweep = net.v, fixed.sweeps.forward
    for k in range(len(sweep.row)):
        i, first, last = sweep.row[k], sweep.term_start[k], sweep.term_start[k + 1]
        inflow = get(net.drive, i) - get(net.applied, i)
        put(v, i, _plus_terms(inflow, net.lower, sweep.column, v, first, last))
    sweep = fixed.sweeps.backward
    for k in range(fixed.sweeps.on_paths):
        i, first, last = sweep.row[k], sweep.term_start[k], sweep.term_start[k + 1]
        put(v, i, _plus_terms(get(v, i), net.upper, sweep.column, v, first, last))


@kernel
def complete(fixed: Fixed, net: Solver) -> None:
    """Sets the rest of `net.v` from the paths'."""
    v, sweep = net.v, fixed.sweeps.backward
    for k in range(fixed.sweeps.on_paths, len(sweep.row)):
        i, first, last = sweep.row[k], sweep.term_start[k], sweep.term_start[k + 1]
        put(v, i, _plus_terms(complex_zero(v), net.upper, sweep.column, v, first, last))


@inlined
def _correct(fixed: Fixed, net: Solver, mismatch_pu: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Sets the compensation that `net.v` calls for, and its difference from the applied one.

    Returns the lanes in which a current is off by more than `mismatch_pu`, the difference's squared
    length, and its product with the one before.
    """
    limit = splat(net.v, mismatch_pu * mismatch_pu)
    size = overlap = splat(net.v, 0.0)
    moving = below(limit, 0.0)
    for k in range(len(fixed.loaded)):
        i = fixed.loaded[k]
        compensation = compensation_at(fixed, net, k, get(net.v, i))
        residual, earlier = compensation - get(net.applied, i), get(net.residual, k)
        put(net.compensation, k, compensation)
        put(net.residual, k, residual)
        moving = either(moving, above(squared(residual) * get(net.pivot_size, k), limit))
        size += squared(residual)
        overlap += multiply_add(residual.real, earlier.real, residual.imag * earlier.imag)
    return moving, size, overlap


@kernel
def solve(layout: Layout, fixed: Fixed, net: Solver, lanes: Lanes, mismatch_pu: Lanes) -> Lanes:
    """Sets `net.compensation`, and `net.v` along the paths, from `net.applied`.

    Returns the lanes that failed.
    """
    _set_drive(layout, fixed, net)
    relaxation, earlier_size = splat(net.v, 1.0), splat(net.v, 0.0)
    for done in range(MAX_PASSES):
        _sweep(fixed, net)
        update(net.sweep_count, 0, lanes, get(net.sweep_count, 0) + 1.0)
        moving, size, overlap = _correct(fixed, net, mismatch_pu)
        lanes = both(lanes, moving)
        if not any_of(lanes):
            return lanes
        if done:  # Aitken's relaxation: as far as would have made the last difference smallest
            relaxation = (
                relaxation * (earlier_size - overlap) / (earlier_size - overlap * 2.0 + size)
            )
            relaxation = smaller(MAX_RELAXATION, larger(MIN_RELAXATION, relaxation))
        earlier_size = size
        # A settled lane is solved for the same compensation again, so it keeps its voltages to the
        # last bit however long its neighbours take.
        for k in range(len(fixed.loaded)):
            i = fixed.loaded[k]
            relaxed = multiply_add(get(net.residual, k), relaxation, get(net.applied, i))
            update(net.applied, i, lanes, relaxed)
    complete(fixed, net)
    return solve_by_newton(layout, fixed, net, lanes)


@kernel
def solve_exactly(layout: Layout, fixed: Fixed, net: Solver, lanes: Lanes) -> tuple[Lanes, Lanes]:
    """All of `net.v`, down to rounding. Returns the lanes that failed, and the residual."""
    failed = solve(layout, fixed, net, lanes, splat(net.free, fixed.mismatch_pu))
    complete(fixed, net)
    residual = _residual_pu(layout, fixed, net)
    rough = both(but_not(lanes, failed), above(residual, fixed.rounding_pu))
    if any_of(rough):
        solve_by_newton(layout, fixed, net, rough)
        residual = _residual_pu(layout, fixed, net)
    return either(failed, both(lanes, above(residual, 1e3 * fixed.rounding_pu))), residual


@inlined
def outflow(layout: Layout, fixed: Fixed, net: Solver, i: int) -> Lanes:
    """The current that position i passes into the network and into its load."""
    current = _into_network(layout, net, layout.entry_start[i], i)
    if fixed.has_load[i]:
        v, lowest = get(net.v, i), max(fixed.load_break_pu, SMALLEST_VM_PU)
        per_square = 1.0 / larger(lowest * lowest, squared(v))
        load = get(net.load_power, i) * per_square + get(net.load_impedance, i)
        if fixed.has_current_loads:
            load += get(net.load_current, i) * sqrt(per_square)
        current += conj(load) * v
    return current


@inlined
def _network_power(layout: Layout, fixed: Fixed, net: Solver, i: int) -> Lanes:
    """The same as a power. With no load break, a load at 0 V has no current but wants its power."""
    v, power = get(net.v, i), complex_zero(net.table)
    if fixed.has_load[i]:
        lowest, vm2 = fixed.load_break_pu * fixed.load_break_pu, squared(v)
        held = larger(lowest, vm2)
        power = get(net.load_power, i) + get(net.load_impedance, i) * held
        if fixed.has_current_loads:
            power += get(net.load_current, i) * sqrt(held)
        if lowest > 0:
            power = power * where(below(vm2, lowest), vm2 * (1 / lowest), 1.0)
    return power + v * conj(_into_network(layout, net, layout.entry_start[i], i))


@kernel
def _residual_pu(layout: Layout, fixed: Fixed, net: Solver) -> Lanes:
    """The largest power mismatch of any load equation, from the voltages as they stand."""
    worst = total = splat(net.free, 0.0)
    for i in range(layout.solved):
        mismatch, v = _network_power(layout, fixed, net, i), get(net.v, i)
        for unit in range(fixed.unit_span[i, 0], fixed.unit_span[i, 1]):
            mismatch -= v * conj((get(net.emf, unit) - v) * get(net.unit_gain, unit))
        size = squared(mismatch) * get(net.free, i)
        worst, total = larger(worst, size), total + size
    return sqrt(worst + total * 0.0)  # the sum passes on any NaN
