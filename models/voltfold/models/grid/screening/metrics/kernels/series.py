"""The worst element at each time, and the units' ringing in each window."""

import math

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.screening.metrics.kernels.curves import bend, interpolate
from voltfold.models.grid.screening.metrics.kernels.jit import portable
from voltfold.models.grid.screening.metrics.kernels.records import Largest, Stencil

CHUNK = 128


@portable
def note_largest(row: Reals, count: int, sign: float, out: Largest, k: int, t: int) -> None:
    """It is mostly where it was a sample ago. Asking if a chunk has a larger takes vectors."""
    element = out.element[k, t - 1] if t else 0
    top = sign * row[element] if count else math.nan
    top = -math.inf if math.isnan(top) else top
    for first in range(0, count, CHUNK):
        chunk, larger = row[first : min(first + CHUNK, count)], 0
        for e in range(len(chunk)):
            larger += sign * chunk[e] > top
        for e in range(len(chunk) if larger else 0):
            if sign * chunk[e] > top:
                top, element = sign * chunk[e], first + e
    out.value[k, t], out.element[k, t] = top if top > -math.inf else math.nan, element


@portable
def note_outside_band(
    vm_pu: Reals, middle_pu: Reals, half_width_pu: Reals, rows: Reals, out: Largest, k: int
) -> None:
    """A bus that a fault finds outside stays so while it is exempt, unless it never returns."""
    row, last_seen = rows[0], rows[1]
    for bus in range(len(middle_pu)):
        row[bus], last_seen[bus] = math.nan, len(vm_pu) - 1
        while last_seen[bus] > 0 and math.isnan(vm_pu[int(last_seen[bus]), bus]):
            last_seen[bus] -= 1
    for t in range(len(vm_pu)):
        for bus in range(len(middle_pu)):
            before, now = row[bus], abs(vm_pu[t, bus] - middle_pu[bus]) - half_width_pu[bus]
            row[bus] = before if math.isnan(now) & (before > 0) & (t < last_seen[bus]) else now
        note_largest(row, len(middle_pu), 1.0, out, k, t)


@portable
def note_from_last(curves: Reals, first: int, row: Reals, out: Largest, k: int) -> None:
    last = curves[len(curves) - 1]
    for t in range(len(curves)):
        count = len(last) if t >= first else 0
        for e in range(count):
            row[e] = abs(curves[t, e] - last[e])
        note_largest(row, count, 1.0, out, k, t)


@portable
def note_lowest(
    vm_pu: Reals,
    inner: Indices,
    corners: Stencil,
    row: Reals,
    at: Largest,
    between: Largest,
    k: int,
) -> None:
    times, buses = vm_pu.shape
    for t in range(times):
        note_largest(vm_pu[t], buses, -1.0, at, k, t)
        for bus in range(buses):
            hidden_pu = abs(bend(vm_pu, inner, t, bus)) / 8
            row[bus] = vm_pu[t, bus] - (0.0 if math.isnan(hidden_pu) else hidden_pu)
        note_largest(row, buses, -1.0, between, k, t)
    for j in range(len(corners.first)):
        interpolate(vm_pu, corners, j, row)
        note_largest(row, buses, -1.0, at, k, times + j)


@portable
def sum_ringing(ringing_hz: Reals, last_hz: Reals, weights: Reals, sums: Reals) -> None:
    """By unit, its first and its second differences, squared and weighted. 0 if it is out."""
    firsts, seconds = sums[0], sums[1]
    for unit in range(len(last_hz)):
        firsts[unit] = seconds[unit] = 0.0
    for t in range(len(weights)):
        weight = weights[t]
        for unit in range(len(last_hz) if weight else 0):
            back = ringing_hz[t + 1, unit] - ringing_hz[t, unit]
            forth = ringing_hz[t + 2, unit] - ringing_hz[t + 1, unit]
            firsts[unit] += weight * (back * back + forth * forth) / 2
            seconds[unit] += weight * (forth - back) * (forth - back)
    for unit in range(len(last_hz)):
        if math.isnan(last_hz[unit]):
            firsts[unit] = seconds[unit] = 0.0
