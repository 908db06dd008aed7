"""Keeps track of what a rollout's trust and its use of the load break are judged by."""

import math

from voltfold.models.grid.simulation.cpu.arithmetic import larger, smaller, squared
from voltfold.models.grid.simulation.cpu.jit import inlined
from voltfold.models.grid.simulation.cpu.lanes import (
    Lanes,
    above,
    any_of,
    below,
    both,
    either,
    get,
    put,
    where,
)
from voltfold.models.grid.simulation.cpu.records import Fixed, Law, Solver, Stepper
from voltfold.models.grid.simulation.cpu.sources import is_online


@inlined
def monitor_signals(fixed: Fixed, law: Law, net: Solver, work: Stepper, lanes: Lanes) -> None:
    signals, time_s = law.hidden_weights.shape[2] - 1, get(work.time_s, 0)
    for source in range(len(fixed.source_position)):
        watched, first = both(lanes, is_online(net, source)), source * law.output_weights.shape[2]
        for signal in range(signals):
            j = source * signals + signal
            value = where(watched, get(work.features, first + signal), 0.0)  # as at rest
            put(work.lowest, j, smaller(get(work.lowest, j), value))
            put(work.highest, j, larger(get(work.highest, j), value))
            low, high = fixed.signal_limits[j, 0], fixed.signal_limits[j, 1]
            beyond = both(watched, either(below(value, low), above(value, high)))
            if any_of(beyond):
                left_s = where(beyond, time_s, math.inf)
                put(work.left_range_s, j, smaller(get(work.left_range_s, j), left_s))


@inlined
def monitor_load_break(
    fixed: Fixed, net: Solver, work: Stepper, lanes: Lanes, time_s: Lanes
) -> None:
    first_s, lowest = get(work.load_break_s, 0), fixed.load_break_pu * fixed.load_break_pu
    for i in range(len(net.v)):
        low = both(lanes, below(squared(get(net.v, i)), lowest))
        if any_of(low):
            size = squared(get(net.load_power, i)) + squared(get(net.load_current, i))
            first_s = where(both(low, above(size, 0.0)), smaller(first_s, time_s), first_s)
    put(work.load_break_s, 0, first_s)
