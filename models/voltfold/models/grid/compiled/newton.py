"""One lane's sparse factorisation, and the slow, sure solver for where the fixed point stalls.

A load's current depends on conj(v) too, so a matrix entry here is a block (a, b): it maps x to
a x + b conj(x). The pivots keep the layout's order; the residual check catches a bad one.
"""

import math

from voltfold.grid_cases.loads import SMALLEST_VM_PU
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.jit import inlined, kernel
from voltfold.models.grid.compiled.lanes import get_lane, put_lane
from voltfold.models.grid.compiled.records import Fixed, Solver

POINT, CHANGE, SAVED = range(3)  # rows of `Solver.trial`
ROUNDS, NEWTON_STEPS, RELAXING_STEPS = 5, 8, 40
LONGEST_STEP_PU = 0.2
CONVERGED_STEP_PU = 1e-10


@inlined
def _product(a: complex, b: complex, c: complex, d: complex) -> tuple[complex, complex]:
    return a * c + b * d.conjugate(), a * d + b * c.conjugate()


@inlined
def _times(net: Solver, slot: int, x: complex) -> complex:
    return complex(net.blocks[slot, 0] * x + net.blocks[slot, 1] * x.conjugate())


@kernel
def load_admittance(
    fixed: Fixed, net: Solver, i: int, lane: int, vm: float
) -> tuple[complex, complex]:
    """The admittance that position i's load presents at `vm`, and its derivative by `vm`."""
    per_vm = 1 / max(vm, fixed.load_break_pu, SMALLEST_VM_PU)
    power = get_lane(net.load_power, i, lane).conjugate() * per_vm**2
    current = get_lane(net.load_current, i, lane).conjugate() * per_vm
    slope = -(2 * power + current) * per_vm if vm > fixed.load_break_pu else 0j
    return power + current + get_lane(net.load_impedance, i, lane).conjugate(), slope


@kernel
def factorise(layout: Layout, fixed: Fixed, net: Solver, lane: int, with_slopes: bool) -> None:
    """The network with its loads as they are at `trial[POINT]`, into `blocks`."""
    blocks, solved, links = net.blocks, layout.solved, len(layout.later)
    for slot in range(len(blocks)):
        blocks[slot, 0] = blocks[slot, 1] = 0
    for i in range(solved):
        if not net.free[i, lane]:
            blocks[i, 0] = 1
            continue
        for entry in range(layout.entry_start[i], layout.entry_held[i]):
            blocks[layout.entry_factor[entry], 0] = get_lane(net.admittance, entry, lane)
        v = net.trial[POINT, i]
        vm = max(abs(v), SMALLEST_VM_PU)
        admittance, slope = load_admittance(fixed, net, i, lane, vm)
        blocks[i, 0] += admittance + get_lane(net.source_shunt, i, lane)
        if with_slopes:
            blocks[i, 0] += slope * (vm / 2)
            blocks[i, 1] = slope * v * v * (0.5 / vm)
    update = 0
    for i in range(solved):
        a, b = blocks[i, 0], blocks[i, 1]
        scale = 1 / (a.real**2 + a.imag**2 - b.real**2 - b.imag**2)
        a, b = a.conjugate() * scale, -b * scale
        blocks[i, 0], blocks[i, 1] = a, b
        first, last = solved + layout.link_start[i], solved + layout.link_start[i + 1]
        for lower in range(first, last):
            c, d = _product(blocks[lower, 0], blocks[lower, 1], a, b)
            blocks[lower, 0], blocks[lower, 1] = c, d
            for upper in range(first + links, last + links):
                e, f = _product(c, d, blocks[upper, 0], blocks[upper, 1])
                blocks[layout.update_factor[update], 0] -= e
                blocks[layout.update_factor[update], 1] -= f
                update += 1


@kernel
def _improve(layout: Layout, fixed: Fixed, net: Solver, lane: int, with_slopes: bool) -> float:
    """One step from `trial[POINT]`; returns its length, which is NaN if it failed."""
    solved, links, v, change = layout.solved, len(layout.later), net.trial[POINT], net.trial[CHANGE]
    factorise(layout, fixed, net, lane, with_slopes)
    for i in range(solved):
        outflow = v[i]
        if net.free[i, lane]:
            admittance, _ = load_admittance(fixed, net, i, lane, abs(v[i]))
            outflow *= admittance + get_lane(net.source_shunt, i, lane)
            for entry in range(layout.entry_start[i], layout.entry_held[i]):
                outflow += get_lane(net.admittance, entry, lane) * v[layout.entry_column[entry]]
        change[i] = get_lane(net.drive, i, lane) - outflow
    for i in range(solved):
        for link in range(layout.link_start[i], layout.link_start[i + 1]):
            change[layout.later[link]] -= _times(net, solved + link, change[i])
    longest = 0.0
    for i in range(solved - 1, -1, -1):
        for link in range(layout.link_start[i], layout.link_start[i + 1]):
            change[i] -= _times(net, solved + links + link, change[layout.later[link]])
        change[i] = _times(net, i, change[i])
        if not math.isfinite(abs(change[i])):
            return math.nan
        longest = max(longest, abs(change[i]))
    share = min(1.0, LONGEST_STEP_PU / longest)
    for i in range(solved):
        v[i] += share * change[i]
    return longest


@kernel
def solve_lane(layout: Layout, fixed: Fixed, net: Solver, lane: int) -> bool:
    """Newton's method from the lane's present voltages; writes the solution if there is one.

    Where the upper solution has vanished Newton only bounces about. Letting the loads' admittances
    follow the voltage, as real loads do, then slides down towards the one that is left.
    """
    v, saved = net.trial[POINT], net.trial[SAVED]
    for i in range(layout.solved):
        start = get_lane(net.v, i, lane)
        v[i] = start if abs(start) < 10 else fixed.rest_voltage[i]
    for _ in range(ROUNDS):
        for i in range(layout.solved):
            saved[i] = v[i]
        for _ in range(NEWTON_STEPS):
            if _improve(layout, fixed, net, lane, True) < CONVERGED_STEP_PU:
                _keep_solution(layout, fixed, net, lane)
                return True
        for i in range(layout.solved):
            v[i] = saved[i]
        for _ in range(RELAXING_STEPS):
            if math.isnan(_improve(layout, fixed, net, lane, False)):
                return False
    return False


@kernel
def _keep_solution(layout: Layout, fixed: Fixed, net: Solver, lane: int) -> None:
    for i in range(layout.solved):
        v = net.trial[POINT, i]
        now, _ = load_admittance(fixed, net, i, lane, abs(v))
        at_rest, _ = load_admittance(fixed, net, i, lane, abs(fixed.rest_voltage[i]))
        put_lane(net.v, i, lane, v)
        put_lane(net.excess, i, lane, (now - at_rest) * v * net.free[i, lane])
