"""Runs scenarios, a vector of lanes at a time, through their events and output samples.

Steps do not stop at samples, which come from dense output and are solved onto the constraints. So
the output spacing has no effect on the trajectory.
"""

import math

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation import traces
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import is_set, larger, smaller, update
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.fixed_point import refresh, solve_exactly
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
    get_fresh,
    holds,
    own_lanes,
    put,
    splat,
    where,
)
from voltfold.models.grid.simulation.cpu.kernels.records import (
    START,
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.kernels.samples import buffer_sample, stop, write_samples
from voltfold.models.grid.simulation.cpu.kernels.stepping import (
    accept,
    distance_from_equilibrium,
    fastest_rate,
    try_step,
)
from voltfold.models.grid.simulation.cpu.kernels.units import (
    align,
    pass_on_events,
    set_emfs,
    set_rates,
)
from voltfold.models.grid.simulation.traces import Traces
from voltfold.models.ode import dormand_prince as rk

# An event costs as much for one lane as for all, so a lane waits at its own for those this near.
NEAR_STEPS = 6.0
RESTING_PER_S = 100.0  # times the smallest error: with no rate above that, a grid is at rest


@inlined
def _load_rows(rows: Reals, array: Reals, first: int) -> None:
    """Each lane takes its scenario's row, or the last if there are fewer."""
    if len(rows) == 1:
        for j in range(len(array)):
            put(array, j, rows[0, j])
        return
    for lane in own_lanes(array):
        case = min(first + lane, len(rows) - 1)
        for j in range(len(array)):
            array[j, lane] = rows[case, j]


@inlined
def _load_tables(events: EventTable, net: Solver, first: int) -> None:
    if len(events.tables) == 1:
        for slot in range(len(net.table)):
            put(net.table, slot, events.tables[0, slot])
        return
    for lane in own_lanes(net.table):
        own = events.table_of[min(first + lane, len(events.table_of) - 1)]
        for slot in range(len(net.table)):
            value = events.tables[own, slot]
            net.table[slot, 0, lane], net.table[slot, 1, lane] = value.real, value.imag


@kernel
def _begin(
    fixed: Fixed, units: UnitTable, events: EventTable, net: Solver, work: Stepper, first: int
) -> None:
    """Lanes past the last scenario are not running, but hold numbers that do no harm."""
    _load_tables(events, net, first)
    for i in range(len(net.v)):
        put(net.v, i, get(net.equilibrium_voltage, i))
    _load_rows(events.constants, work.constants, first)
    _load_rows(events.equilibrium, work.equilibrium, first)
    _load_rows(events.states, work.state, first)
    for j in range(len(work.state)):
        put(work.trial, j, get(work.equilibrium, j))
    set_emfs(units, work)
    for unit in range(len(fixed.unit_position)):
        # A grid-following unit has no angle of its own to swing by.
        put(work.equilibrium_emf, unit, get(net.emf, unit) * (1.0 - fixed.follows_grid[unit]))
        put(work.last_turn, unit, 1 + 0j)
        put(work.turn_rad, unit, 0.0)
    put(work.swing_cosine, 0, 1.0)
    for j in range(len(work.lowest)):
        put(work.lowest, j, 0.0)
        put(work.highest, j, 0.0)
        put(work.left_range_s, j, math.inf)
    for array in (
        work.time_s,
        work.next_event_s,
        work.amplitude,
        work.max_residual,
        work.spread_rad,
    ):
        put(array, 0, 0.0)
    for array in (work.running, work.buffered, work.written, work.steps, net.sweep_count):
        put(array, 0, 0.0)
    put(work.next_sample_s, 0, events.time_s[0])
    put(work.load_break_s, 0, math.inf)
    put(work.slip_rad, 0, math.inf)
    put(work.ending, 0, traces.FINISHED)
    put(work.stopped_at_s, 0, math.nan)
    for lane in own_lanes(work.state):
        case = first + lane
        if case >= len(events.scenario):
            continue
        work.running[0, lane], work.next_event[0, lane] = 1, events.span[case, 0]
        work.max_steps[0, lane], work.halt_s[0, lane] = events.max_steps[case], events.halt_s[case]
        work.first_change_s[0, lane] = events.first_change_s[case]
        if events.stops_at_pole_slip[case]:
            work.slip_rad[0, lane] = traces.SLIPPED_RAD


@inlined
def _edit_tables(events: EventTable, net: Solver, work: Stepper, first: int, lanes: Lanes) -> None:
    for lane in own_lanes(work.state):
        if not holds(lanes, lane):
            continue
        case, event = first + lane, int(work.next_event[0, lane])
        for edit in range(events.event_edits[event], events.event_edits[event + 1]):
            slot, value = events.edit_slot[edit], events.edit_value[edit]
            net.table[slot, 0, lane], net.table[slot, 1, lane] = value.real, value.imag
        following_s = (
            events.event_time_s[event + 1] if event + 1 < events.span[case, 1] else math.inf
        )
        work.next_event[0, lane], work.step_s[0, lane] = event + 1, rk.FIRST_STEP_S
        work.optimal_step_s[0, lane] = math.inf
        work.swing[0, lane] = work.unsolved[0, lane] = 0
        work.next_event_s[0, lane] = min(following_s, events.halt_s[case])


@kernel
def _apply_events(
    layout: Layout,
    fixed: Fixed,
    units: UnitTable,
    events: EventTable,
    net: Solver,
    work: Stepper,
    first: int,
    lanes: Lanes,
) -> None:
    """Changes these lanes' networks. The voltages jump, and only the states that track them."""
    time_s = get(work.time_s, 0)
    halting = but_not(lanes, below(time_s, get(work.halt_s, 0)))
    stop(work, halting, traces.HALTED, time_s)
    lanes = but_not(lanes, halting)
    _edit_tables(events, net, work, first, lanes)
    refresh(layout, fixed, net)
    for j in range(len(work.state)):
        put(work.trial, j, get(work.state, j))
    pass_on_events(fixed, net, work)
    # Starting from no compensation finds the upper solution, also just after a fault.
    for i in range(layout.solved):
        put(net.applied, i, 0j)
    for done in range(fixed.aligning_passes + 1):
        if done:
            align(layout, fixed, units, net, work)
        set_emfs(units, work)
        failed, _ = solve_exactly(layout, fixed, net, lanes)
        stop(work, failed, traces.NO_SOLUTION, time_s)
        lanes = but_not(lanes, failed)
    # A step of no length: nothing that an earlier scenario left in the lane may leak into it.
    for slot in range(len(work.slopes)):
        update(work.slopes, slot, lanes, 0.0)
    for k in range(len(fixed.loaded)):
        update(work.compensations, START * len(fixed.loaded) + k, lanes, get(net.compensation, k))
    set_rates(layout, fixed, units, net, work, len(work.weights) - 1)
    update(work.amplitude, 0, lanes, distance_from_equilibrium(fixed, work))
    accept(fixed, events, net, work, lanes, time_s, splat(work.time_s, 0.0))
    # Before its first disturbance, steps would only follow rounding errors.
    moves = fastest_rate(work) / RESTING_PER_S + get(work.amplitude, 0)
    unchanged = but_not(lanes, above(get(work.next_event_s, 0), get(work.first_change_s, 0)))
    resting = but_not(unchanged, above(moves, fixed.smallest_error))
    update(work.time_s, 0, resting, smaller(get(work.next_event_s, 0), events.time_s[-1]))


@inlined
def _stop_failed(events: EventTable, work: Stepper, lanes: Lanes) -> None:
    steps = get(work.steps, 0) + where(lanes, 1.0, 0.0)
    put(work.steps, 0, steps)
    unbounded = above(get(work.amplitude, 0), rk.UNBOUNDED_AMPLITUDE)
    distant_s = larger(0.0, events.time_s[-1] - rk.STEPS_AHEAD_S - get(work.time_s, 0))
    spent = above(steps + distant_s * events.max_steps_per_s, get_fresh(work.max_steps, 0))
    stuck = either(below(get(work.step_s, 0), rk.SMALLEST_STEP_S), spent)
    ending = where(is_set(work.unsolved, 0), traces.NO_SOLUTION, traces.TOO_STIFF)
    stop(
        work,
        both(lanes, either(unbounded, stuck)),
        where(unbounded, traces.UNBOUNDED, ending),
        smaller(get(work.time_s, 0), get(work.next_sample_s, 0)),
    )


@kernel
def _write_summary(events: EventTable, net: Solver, work: Stepper, out: Traces, first: int) -> None:
    for lane in own_lanes(work.state):
        if first + lane >= len(events.scenario):
            continue
        row = events.scenario[first + lane]
        out.ending[row], out.stopped_at_s[row] = work.ending[0, lane], work.stopped_at_s[0, lane]
        out.samples[row], out.steps[row] = work.written[0, lane], work.steps[0, lane]
        out.evaluations[row] = work.steps[0, lane] * (len(work.weights) - 1)
        out.sweeps[row] = net.sweep_count[0, lane]
        out.max_residual_pu[row] = work.max_residual[0, lane]
        out.load_break_at_s[row] = work.load_break_s[0, lane]
        out.swing_cosine[row] = work.swing_cosine[0, lane]
        for j in range(len(work.lowest)):
            out.ranges[row, j, traces.LOWEST] = work.lowest[j, lane]
            out.ranges[row, j, traces.HIGHEST] = work.highest[j, lane]
            out.ranges[row, j, traces.LEFT_RANGE_S] = work.left_range_s[j, lane]


@inlined
def _is_near_an_event(work: Stepper) -> Lanes:
    return below(get(work.next_event_s, 0) - get(work.time_s, 0), get(work.step_s, 0) * NEAR_STEPS)


@inlined
def run_lanes(
    layout: Layout,
    fixed: Fixed,
    units: UnitTable,
    events: EventTable,
    net: Solver,
    work: Stepper,
    out: Traces,
    first: int,
) -> None:
    """Runs the event table's scenarios from `first`, as many as there are lanes."""
    _begin(fixed, units, events, net, work, first)
    samples, window = len(events.time_s), len(work.buffer) // len(work.dense_output)
    for opening in range(0, samples, window):
        closing = min(opening + window, samples)
        while True:
            lanes = both(is_set(work.running, 0), below(get(work.buffered, 0), closing))
            time_s, sample_s = get(work.time_s, 0), get(work.next_sample_s, 0)
            event_s = get(work.next_event_s, 0)
            # A sample at an event's time shows the state just after it.
            buffering = both(but_not(lanes, below(time_s, sample_s)), below(sample_s, event_s))
            switching = but_not(lanes, below(time_s, event_s))
            stepping = but_not(lanes, switching)
            slipped = but_not(stepping, below(get(work.spread_rad, 0), get(work.slip_rad, 0)))
            if any_of(buffering):
                buffer_sample(fixed, events, work, buffering, opening)
            elif any_of(switching) and not any_of(both(stepping, _is_near_an_event(work))):
                write_samples(
                    layout, fixed, units, events, net, work, out, first, switching, opening
                )
                switching = both(switching, is_set(work.running, 0))
                _apply_events(layout, fixed, units, events, net, work, first, switching)
            elif any_of(slipped):
                stop(work, slipped, traces.SLIPPED, time_s)
            elif any_of(stepping):
                try_step(layout, fixed, units, events, net, work, stepping)
                _stop_failed(events, work, stepping)
            else:
                break
        lanes = above(get(work.buffered, 0), get(work.written, 0))
        write_samples(layout, fixed, units, events, net, work, out, first, lanes, opening)
        if not any_of(is_set(work.running, 0)):
            break
    _write_summary(events, net, work, out, first)
