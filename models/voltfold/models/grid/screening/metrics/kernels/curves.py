"""From an engine's traces to the curves that metrics are read from."""

import math

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.equations import SPEED
from voltfold.models.grid.screening.metrics.kernels.jit import portable
from voltfold.models.grid.screening.metrics.kernels.records import Exemptions, Sites, Stencil


@portable
def bend(curves: Reals, inner: Indices, t: int, e: int) -> float:
    """The second difference. NaN at the ends of a piece."""
    value: float = math.nan
    if inner[t]:
        value = curves[t + 1, e] + curves[t - 1, e] - 2 * curves[t, e]
    return value


@portable
def squared(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@portable
def interpolate(curves: Reals, stencil: Stencil, j: int, row: Reals) -> None:
    t, weights = stencil.first[j], stencil.weights
    a, b, c, d = weights[j, 0], weights[j, 1], weights[j, 2], weights[j, 3]
    for e in range(curves.shape[1]):
        row[e] = (
            a * curves[t, e] + b * curves[t + 1, e] + c * curves[t + 2, e] + d * curves[t + 3, e]
        )


@portable
def fill_magnitudes(voltages: Complexes, bus_counts: Reals, vm_pu: Reals) -> None:
    for t in range(len(vm_pu)):
        for bus in range(len(bus_counts)):
            vm_pu[t, bus] = math.sqrt(squared(voltages[t, bus])) * bus_counts[bus]


@portable
def blank_exempt(exemptions: Exemptions, k: int, start: Complexes, vm_pu: Reals) -> None:
    spans = exemptions.spans
    for span in range(exemptions.first_span[k], exemptions.first_span[k + 1]):
        first, end, allowed_pu = spans[span, 0], spans[span, 1], exemptions.allowed_pu
        for bus in range(len(start)):
            allowed = allowed_pu[spans[span, 2], bus]
            before = vm_pu[first - 1, bus] if first else math.sqrt(squared(start[bus]))
            counts = allowed < 0
            for t in range(first, end):
                counts |= abs(vm_pu[t, bus] - before) > allowed
            if not counts:
                for t in range(first, end):
                    vm_pu[t, bus] = math.nan


@portable
def fill_offsets(units: Reals, hz_per_rad_s: Reals, offset_hz: Reals) -> None:
    for t in range(len(offset_hz)):
        for unit in range(len(hz_per_rad_s)):
            offset_hz[t, unit] = units[t, unit, SPEED] * hz_per_rad_s[unit]


@portable
def fill_turns(
    offset_hz: Reals,
    voltages: Complexes,
    start_degree: Reals,
    time_s: Reals,
    inner: Indices,
    turn_degree: Reals,
) -> None:
    """By the trapezoid rule with its end correction, which is of order 4."""
    units = len(start_degree)
    for unit in range(units):
        turn_degree[0, unit] = start_degree[unit] + 0 * offset_hz[0, unit]
    for t in range(1, len(time_s)):
        per_hz = 360 * (time_s[t] - time_s[t - 1])
        # As `bend`, but with no branch within the loop.
        has_before, has_after = 0.0 if inner[t - 1] else math.nan, 0.0 if inner[t] else math.nan
        a, b = offset_hz[max(t - 2, 0)], offset_hz[t - 1]
        c, d = offset_hz[t], offset_hz[min(t + 1, len(time_s) - 1)]
        for unit in range(units):
            before = a[unit] + c[unit] - 2 * b[unit] + has_before
            after = b[unit] + d[unit] - 2 * c[unit] + has_after
            bends = (after if math.isnan(before) else before) + (
                before if math.isnan(after) else after
            )
            mean_hz = (b[unit] + c[unit]) / 2
            mean_hz -= 0.0 if math.isnan(bends) else bends / 24
            turn_degree[t, unit] = turn_degree[t - 1, unit] + per_hz * mean_hz
    for slack in range(units, turn_degree.shape[1]):
        for t in range(len(time_s)):
            turn_degree[t, slack] = 0 * voltages[t, 0].real  # NaN after a stop


@portable
def fill_spreads(
    turn_degree: Reals, sites: Sites, spread_degree: Reals, swing_degree: Reals
) -> float:
    """Gives the furthest that any supply has turned."""
    furthest = 0.0
    for t in range(len(turn_degree)):
        swing = 0.0
        for island in range(spread_degree.shape[1]):
            most = lead = -math.inf
            least = lag = math.inf
            for member in range(sites.first_member[island], sites.first_member[island + 1]):
                turn = turn_degree[t, sites.members[member]]
                angle = turn + sites.equilibrium_degree[sites.members[member]]
                most, least = turn if turn > most else most, turn if turn < least else least
                lead, lag = angle if angle > lead else lead, angle if angle < lag else lag
            spread_degree[t, island] = lead - lag if lead >= lag else math.nan
            swing, furthest = max(swing, most - least), max(furthest, max(most, -least))
        swing_degree[t] = swing
    return furthest


@portable
def fill_rates(
    offset_hz: Reals, was_moving: float, window_s: float, starts: Stencil, first: int, rates: Reals
) -> None:
    """The size of the mean rate over the window that ends at each sample."""
    per_s = 1 / window_s
    for t in range(len(offset_hz)):
        row = rates[t]
        if t >= first:
            interpolate(offset_hz, starts, t - first, row)
        else:
            for unit in range(len(row)):
                row[unit] = offset_hz[0, unit] if was_moving else 0.0
        for unit in range(len(row)):
            row[unit] = abs(offset_hz[t, unit] - row[unit]) * per_s
