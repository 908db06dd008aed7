"""Sparse LU factorisation, and Newton's method for where the compensation method stalls.

A load's current depends on conj(v) too, so a matrix entry here is a block (a, b): it maps x to
a x + b conj(x). The pivots keep the layout's order; the residual check catches a bad one.
"""

from voltfold.grid_cases.network.loads import SMALLEST_VM_PU
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import (
    conj,
    is_set,
    larger,
    smaller,
    squared,
    update,
)
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined, kernel
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    any_of,
    both,
    but_not,
    either,
    get,
    multiply_add,
    put,
    splat,
    sqrt,
    where,
)
from voltfold.models.grid.simulation.cpu.kernels.records import Fixed, Solver

ROUNDS, NEWTON_STEPS, RELAXING_STEPS = 5, 8, 40
LONGEST_STEP_PU = 0.2
CONVERGED_STEP_PU = 1e-10


@inlined
def _compose(net: Solver, first: int, second: int) -> tuple[Lanes, Lanes]:
    """The product of two blocks."""
    a, b = get(net.blocks, 2 * first), get(net.blocks, 2 * first + 1)
    c, d = get(net.blocks, 2 * second), get(net.blocks, 2 * second + 1)
    return a * c + b * conj(d), a * d + b * conj(c)


@inlined
def _times(net: Solver, slot: int, x: Lanes) -> Lanes:
    return get(net.blocks, 2 * slot) * x + get(net.blocks, 2 * slot + 1) * conj(x)


@inlined
def _load_admittance(fixed: Fixed, net: Solver, i: int, vm: Lanes) -> tuple[Lanes, Lanes]:
    """The admittance that position i's load presents at `vm`, and its derivative by `vm`."""
    per_vm = 1.0 / larger(max(fixed.load_break_pu, SMALLEST_VM_PU), vm)
    power = conj(get(net.load_power, i)) * (per_vm * per_vm)
    current = conj(get(net.load_current, i)) * per_vm
    derivative = (power * -2.0 - current) * where(above(vm, fixed.load_break_pu), per_vm, 0.0)
    return power + current + conj(get(net.load_impedance, i)), derivative


@kernel
def factorise(layout: Layout, fixed: Fixed, net: Solver, derivative_share: float) -> None:
    """The network with its loads as they are at `point`, into `blocks`.

    The pivots come out inverted, and U's rows divided by them.
    """
    blocks, solved, links = net.blocks, layout.solved, len(layout.later)
    for slot in range(len(blocks)):
        put(blocks, slot, 0j)
    for i in range(solved):
        free = is_set(net.free, i)
        for entry in range(layout.entry_start[i], layout.entry_held[i]):
            value = where(free, get(net.admittance, entry), 0j)
            put(blocks, 2 * layout.entry_factor[entry], value)
        v = get(net.point, i)
        vm = larger(SMALLEST_VM_PU, sqrt(squared(v)))
        admittance, derivative = _load_admittance(fixed, net, i, vm)
        derivative = derivative * (0.5 * derivative_share)
        pivot = get(blocks, 2 * i) + admittance + get(net.source_shunt, i) + derivative * vm
        put(blocks, 2 * i, where(free, pivot, 1 + 0j))
        put(blocks, 2 * i + 1, where(free, derivative * v * v * (1.0 / vm), 0j))
    done = 0
    for i in range(solved):
        a, b = get(blocks, 2 * i), get(blocks, 2 * i + 1)
        scale = 1.0 / (squared(a) - squared(b))
        put(blocks, 2 * i, conj(a) * scale)
        put(blocks, 2 * i + 1, b * (scale * -1.0))
        first, last = solved + layout.link_start[i], solved + layout.link_start[i + 1]
        for upper in range(first + links, last + links):
            a, b = _compose(net, i, upper)
            put(blocks, 2 * upper, a)
            put(blocks, 2 * upper + 1, b)
        for lower in range(first, last):
            for upper in range(first + links, last + links):
                a, b = _compose(net, lower, upper)
                slot = 2 * layout.update_factor[done]
                put(blocks, slot, get(blocks, slot) - a)
                put(blocks, slot + 1, get(blocks, slot + 1) - b)
                done += 1


@kernel
def _improve(layout: Layout, fixed: Fixed, net: Solver, derivative_share: float) -> Lanes:
    """One step from `point`; returns its length, which is NaN if it failed."""
    solved, links, change = layout.solved, len(layout.later), net.change
    factorise(layout, fixed, net, derivative_share)
    for i in range(solved):
        v = get(net.point, i)
        admittance, _ = _load_admittance(fixed, net, i, sqrt(squared(v)))
        inflow = (admittance + get(net.source_shunt, i)) * v * -1.0
        for entry in range(layout.entry_start[i], layout.entry_start[i + 1]):
            neighbour = get(net.point, layout.entry_column[entry])
            inflow -= get(net.admittance, entry) * neighbour
        inflow = where(is_set(net.free, i), inflow, v * -1.0)
        for unit in range(fixed.unit_span[i, 0], fixed.unit_span[i, 1]):
            inflow += get(net.unit_gain, unit) * get(net.emf, unit)
        put(change, i, inflow)
    for i in range(solved):
        value = _times(net, i, get(change, i))
        put(change, i, value)
        for link in range(layout.link_start[i], layout.link_start[i + 1]):
            j = layout.later[link]
            put(change, j, get(change, j) - _times(net, solved + link, value))
    longest = total = splat(change, 0.0)
    for i in range(solved - 1, -1, -1):
        value = get(change, i)
        for link in range(layout.link_start[i], layout.link_start[i + 1]):
            value -= _times(net, solved + links + link, get(change, layout.later[link]))
        put(change, i, value)
        longest, total = larger(longest, squared(value)), total + squared(value)
    longest = sqrt(longest + total * 0.0)  # the sum passes on any NaN
    share = smaller(1.0, LONGEST_STEP_PU / longest)
    for i in range(solved):
        put(net.point, i, get(net.point, i) + get(change, i) * share)
    return longest


@kernel
def solve_by_newton(layout: Layout, fixed: Fixed, net: Solver, lanes: Lanes) -> Lanes:
    """From the lanes' present voltages. Writes the solutions, and returns the lanes with none.

    Where the upper solution has vanished Newton only bounces about. Letting the loads' admittances
    follow the voltage, as real loads do, then slides down towards the one that is left.
    """
    for i in range(len(net.v)):
        put(net.point, i, get(net.v, i))
        if i < layout.solved:
            astray = above(squared(get(net.v, i)), 100.0)
            update(net.point, i, astray, get(net.equilibrium_voltage, i))
    trying, lost = lanes, but_not(lanes, lanes)
    for _ in range(ROUNDS):
        for i in range(layout.solved):
            put(net.saved, i, get(net.point, i))
        for _ in range(NEWTON_STEPS):
            moving = above(_improve(layout, fixed, net, 1.0), CONVERGED_STEP_PU)
            if any_of(but_not(trying, moving)):
                _keep_solution(layout, fixed, net, but_not(trying, moving))
            trying = both(trying, moving)
            if not any_of(trying):
                return lost
        for i in range(layout.solved):
            put(net.point, i, get(net.saved, i))
        for _ in range(RELAXING_STEPS):
            broken = above(_improve(layout, fixed, net, 0.0) * 0.0, 1.0)
            trying, lost = but_not(trying, broken), either(lost, both(trying, broken))
            if not any_of(trying):
                return lost
    return either(lost, trying)


@inlined
def _keep_solution(layout: Layout, fixed: Fixed, net: Solver, lanes: Lanes) -> None:
    for i in range(layout.solved):
        update(net.v, i, lanes, get(net.point, i))
    for k in range(len(fixed.loaded)):
        update(
            net.compensation,
            k,
            lanes,
            compensation_at(fixed, net, k, get(net.v, fixed.loaded[k])),
        )


@inlined
def compensation_at(fixed: Fixed, net: Solver, k: int, v: Lanes) -> Lanes:
    """What load k draws at `v` beyond its admittance in equilibrium, divided by its pivot."""
    lowest = max(fixed.load_break_pu, SMALLEST_VM_PU)
    now, in_equilibrium = 1.0 / larger(lowest * lowest, squared(v)), get(net.equilibrium_per_vm, k)
    admittance = get(net.power_gain, k) * (now - in_equilibrium * in_equilibrium)
    if fixed.has_current_loads:
        admittance = multiply_add(get(net.current_gain, k), sqrt(now) - in_equilibrium, admittance)
    return admittance * v
