"""Solves every lane's load buses for given source voltages.

Each load's admittance at rest is part of the factorised matrix. What it draws beyond that, the
*excess* current, is iterated: v = LU^-1 (drive - excess(v)). The excess depends on |v| and is zero
at rest, so the iteration contracts quickly and does not mind the whole grid turning.
"""

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.loads import SMALLEST_VM_PU
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.jit import inlined, kernel
from voltfold.models.grid.compiled.lanes import (
    WIDTH,
    Lanes,
    above,
    any_of,
    below,
    both,
    conj,
    get,
    larger,
    pair,
    put,
    put_lane,
    splat,
    sqrt,
    squared,
    where,
)
from voltfold.models.grid.compiled.newton import POINT, factorise, solve_lane
from voltfold.models.grid.compiled.records import Fixed, Solver

MAX_PASSES = 40  # costs about as much as Newton's method on one lane


@kernel
def refresh_lane(layout: Layout, fixed: Fixed, net: Solver, lane: int) -> None:
    """Derives all that follows from the lane's table, after that has been edited."""
    for i in range(len(layout.row)):
        net.free[i, lane] = i < layout.solved and not net.at_zero_volts[i, 0, lane]
        net.trial[POINT, i] = fixed.rest_voltage[i]
    for source, i in enumerate(fixed.source_position):
        online, admittance = net.source_state[source, 0, lane], fixed.source_admittance[source]
        put_lane(net.source_shunt, i, lane, admittance * online)
        if admittance != 0:
            put_lane(net.source_gain, source, lane, admittance * online * net.free[i, lane])
        else:
            put_lane(net.source_gain, source, lane, complex(online))
            net.free[i, lane] *= 1 - online
    factorise(layout, fixed, net, lane, False)
    for slot in range(len(net.blocks)):
        put_lane(net.factors, slot, lane, net.blocks[slot, 0])


@inlined
def _set_drive(layout: Layout, fixed: Fixed, net: Solver, state: Reals) -> None:
    for source, i in enumerate(fixed.source_position):
        first = source * fixed.states_per_source
        emf = pair(get(state, first), get(state, first + 1))
        put(net.emf, source, emf)
        if i >= layout.solved:
            put(net.v, i, emf)
    for i in range(layout.solved):
        inflow = pair(0.0, 0.0)
        for entry in range(layout.entry_held[i], layout.entry_start[i + 1]):
            inflow -= get(net.admittance, entry) * get(net.v, layout.entry_column[entry])
        put(net.drive, i, inflow * get(net.free, i))
    for source, i in enumerate(fixed.source_position):
        if i < layout.solved:
            inflow = get(net.source_gain, source) * get(net.emf, source)
            put(net.drive, i, get(net.drive, i) + inflow)


@inlined
def _one_pass(layout: Layout, fixed: Fixed, net: Solver, unsettled: Lanes) -> Lanes:
    """Returns the largest squared change of the excess.

    A settled lane is solved for the same excess again, so it keeps its voltages to the last bit
    however long its neighbours take.
    """
    solved, upper = layout.solved, layout.solved + len(layout.later)
    v, factors, later, link_start = net.v, net.factors, layout.later, layout.link_start
    for i in range(solved):
        excess = where(unsettled, get(net.excess, i), get(net.applied, i))
        put(net.applied, i, excess)
        put(v, i, get(net.drive, i) - excess)
    for i in range(solved):
        value = get(v, i)
        for link in range(link_start[i], link_start[i + 1]):
            put(v, later[link], get(v, later[link]) - get(factors, solved + link) * value)
    lowest = max(fixed.load_break_pu, SMALLEST_VM_PU) ** 2
    worst, total = splat(0.0), splat(0.0)
    for i in range(solved - 1, -1, -1):
        value = get(v, i)
        for link in range(link_start[i], link_start[i + 1]):
            value -= get(factors, upper + link) * get(v, later[link])
        value = value * get(factors, i)
        put(v, i, value)
        now, at_rest = 1.0 / larger(lowest, squared(value)), fixed.rest_per_vm[i]
        power = get(net.load_power, i) * (now - at_rest * at_rest)
        if fixed.has_current_loads:
            power += get(net.load_current, i) * (sqrt(now) - at_rest)
        excess = conj(power) * value * get(net.free, i)
        put(net.excess, i, excess)
        change = squared(excess - get(net.applied, i))
        worst, total = larger(worst, change), total + change
    return worst + total * 0.0  # the sum passes on any NaN


@inlined
def solve(
    layout: Layout, fixed: Fixed, net: Solver, state: Reals, chosen: Lanes, mismatch_pu: Lanes
) -> None:
    """Starts from `net.excess`. Sets `net.v`, `net.excess` and `net.failed` in the chosen lanes."""
    _set_drive(layout, fixed, net, state)
    unsettled = chosen
    for _ in range(MAX_PASSES):
        change = _one_pass(layout, fixed, net, unsettled)
        unsettled = both(unsettled, above(change, mismatch_pu * mismatch_pu))
        if not any_of(unsettled):
            break
    retry_by_newton(layout, fixed, net, unsettled)


@inlined
def retry_by_newton(layout: Layout, fixed: Fixed, net: Solver, lanes: Lanes) -> None:
    put(net.failed, 0, where(lanes, 1.0, 0.0))
    if any_of(lanes):
        for lane in range(WIDTH):
            if net.failed[0, lane] and solve_lane(layout, fixed, net, lane):
                net.failed[0, lane] = 0


@inlined
def network_power(layout: Layout, fixed: Fixed, net: Solver, i: int) -> Lanes:
    """What position i passes into the network plus what its load consumes."""
    v, outflow = get(net.v, i), pair(0.0, 0.0)
    for entry in range(layout.entry_start[i], layout.entry_start[i + 1]):
        outflow += get(net.admittance, entry) * get(net.v, layout.entry_column[entry])
    lowest, vm2 = fixed.load_break_pu**2, squared(v)
    held = larger(lowest, vm2)
    load = get(net.load_power, i) + get(net.load_impedance, i) * held
    if fixed.has_current_loads:
        load += get(net.load_current, i) * sqrt(held)
    return v * conj(outflow) + load * where(below(vm2, lowest), vm2 * (1 / lowest), 1.0)


@kernel
def residual_pu(layout: Layout, fixed: Fixed, net: Solver) -> Lanes:
    """The largest power mismatch of any load equation, from the voltages as they stand."""
    worst, total = splat(0.0), splat(0.0)
    for i in range(layout.solved):
        mismatch = network_power(layout, fixed, net, i)
        source = fixed.source_at[i]
        if source >= 0:
            v = get(net.v, i)
            inflow = (get(net.emf, source) - v) * get(net.source_shunt, i)
            mismatch -= v * conj(inflow)
        size = squared(mismatch) * get(net.free, i)
        worst, total = larger(worst, size), total + size
    return sqrt(worst + total * 0.0)
