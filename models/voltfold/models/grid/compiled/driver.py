"""Runs scenarios, a vector of lanes at a time, through their acts and output samples.

Steps do not stop at samples, which are interpolated and then solved onto the constraints. So the
output spacing has no effect on the trajectory.
"""

import math

from voltfold.models import dormand_prince as rk
from voltfold.models.grid import traces
from voltfold.models.grid.compiled.arithmetic import is_set, larger, smaller, update
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.fixed_point import refresh, solve_exactly
from voltfold.models.grid.compiled.jit import inlined, kernel
from voltfold.models.grid.compiled.lanes import (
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
from voltfold.models.grid.compiled.records import Fixed, Law, Script, Solver, Stepper
from voltfold.models.grid.compiled.samples import note_sample, stop, write_samples
from voltfold.models.grid.compiled.sources import evaluate_sources
from voltfold.models.grid.compiled.stepping import LAST, accept, distance_from_rest, try_step
from voltfold.models.grid.traces import Traces


@kernel
def _begin(fixed: Fixed, law: Law, script: Script, net: Solver, work: Stepper, first: int) -> None:
    """Lanes past the last scenario are not running, but hold numbers that do no harm."""
    sources, signals = len(fixed.source_position), law.hidden_weights.shape[2] - 1
    for slot, value in enumerate(script.table):
        put(net.table, slot, value)
    for i, voltage in enumerate(fixed.rest_voltage):
        put(net.v, i, voltage)
    for j, state in enumerate(fixed.rest_state):
        put(work.state, j, state)
    for source in range(sources):
        put(work.features, source * law.output_weights.shape[2] + signals, 1.0)
    for j in range(len(work.lowest)):
        put(work.lowest, j, 0.0)
        put(work.highest, j, 0.0)
        put(work.left_range_s, j, math.inf)
    for array in (work.time_s, work.next_act_s, work.amplitude, work.residual):
        put(array, 0, 0.0)
    for array in (work.running, work.noted, work.written, work.steps):
        put(array, 0, 0.0)
    put(work.next_sample_s, 0, script.time_s[0])
    put(work.load_break_s, 0, math.inf)
    put(work.ending, 0, traces.FINISHED)
    put(work.stopped_at_s, 0, math.nan)
    for lane in own_lanes():
        case = first + lane
        if case >= len(script.scenario):
            continue
        work.running[0, lane], work.next_act[0, lane] = 1, script.acts[case, 0]
        work.max_steps[0, lane], work.halt_s[0, lane] = script.max_steps[case], script.halt_s[case]
        for source, emf in enumerate(script.emf[case]):
            work.state[2 * source, lane], work.state[2 * source + 1, lane] = emf.real, emf.imag
        for source in range(script.hidden_states.shape[1]):
            for j, state in enumerate(script.hidden_states[case, source]):
                work.state[2 * sources + source * fixed.hidden_states + j, lane] = state
        for j, number in enumerate(script.own_numbers[case]):
            work.own_numbers[j, lane] = number


@inlined
def _edit_tables(script: Script, net: Solver, work: Stepper, first: int, lanes: Lanes) -> None:
    for lane in own_lanes():
        if not holds(lanes, lane):
            continue
        case, act = first + lane, int(work.next_act[0, lane])
        for edit in range(script.act_edits[act], script.act_edits[act + 1]):
            slot, value = script.edit_slot[edit], script.edit_value[edit]
            net.table[slot, 0, lane], net.table[slot, 1, lane] = value.real, value.imag
        following_s = script.act_time_s[act + 1] if act + 1 < script.acts[case, 1] else math.inf
        work.next_act[0, lane], work.step_s[0, lane] = act + 1, rk.FIRST_STEP_S
        work.bearable_s[0, lane] = math.inf
        work.swing[0, lane] = work.unsolved[0, lane] = 0
        work.next_act_s[0, lane] = min(following_s, script.halt_s[case])


@kernel
def _act(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    script: Script,
    net: Solver,
    work: Stepper,
    first: int,
    lanes: Lanes,
) -> None:
    """Changes these lanes' networks. The voltages jump; the states do not."""
    time_s = get(work.time_s, 0)
    halting = but_not(lanes, below(time_s, get(work.halt_s, 0)))
    stop(work, halting, splat(traces.HALTED), time_s)
    lanes = but_not(lanes, halting)
    _edit_tables(script, net, work, first, lanes)
    refresh(layout, fixed, net)
    for j in range(len(work.state)):
        put(work.trial, j, get(work.state, j))
    # Starting from no excess finds the upper solution, also when a fault has just pulled v down.
    for i in range(layout.solved):
        put(net.applied, i, 0j)
    failed, _ = solve_exactly(layout, fixed, net, lanes)
    stop(work, failed, splat(traces.NO_SOLUTION), time_s)
    lanes = but_not(lanes, failed)
    # A step of no length: nothing that an earlier scenario left in the lane may leak into it.
    for slot in range(len(work.slopes)):
        update(work.slopes, slot, lanes, splat(0.0))
    for k in range(len(fixed.loaded)):
        update(work.excess_after, k, lanes, get(net.excess, k))
    evaluate_sources(layout, fixed, law, net, work, LAST)
    update(work.amplitude, 0, lanes, distance_from_rest(fixed, work))
    accept(fixed, law, net, work, lanes, time_s, splat(0.0))


@inlined
def _stop_hopeless(script: Script, work: Stepper, lanes: Lanes) -> None:
    steps = get(work.steps, 0) + where(lanes, 1.0, 0.0)
    put(work.steps, 0, steps)
    unbounded = above(get(work.amplitude, 0), rk.UNBOUNDED_AMPLITUDE)
    distant_s = larger(0.0, script.time_s[-1] - rk.STEPS_AHEAD_S - get(work.time_s, 0))
    spent = above(steps + distant_s * script.max_steps_per_s, get_fresh(work.max_steps, 0))
    stuck = either(below(get(work.step_s, 0), rk.SMALLEST_STEP_S), spent)
    ending = where(is_set(work.unsolved, 0), traces.NO_SOLUTION, traces.TOO_STIFF)
    stop(
        work,
        both(lanes, either(unbounded, stuck)),
        where(unbounded, traces.UNBOUNDED, ending),
        smaller(get(work.time_s, 0), get(work.next_sample_s, 0)),
    )


@kernel
def _write_summary(script: Script, work: Stepper, out: Traces, first: int) -> None:
    for lane in own_lanes():
        if first + lane >= len(script.scenario):
            continue
        row = script.scenario[first + lane]
        out.ending[row], out.stopped_at_s[row] = work.ending[0, lane], work.stopped_at_s[0, lane]
        out.samples[row], out.steps[row] = work.written[0, lane], work.steps[0, lane]
        out.max_residual_pu[row] = work.residual[0, lane]
        out.load_break_at_s[row] = work.load_break_s[0, lane]
        for j in range(len(work.lowest)):
            out.ranges[row, j, traces.LOWEST] = work.lowest[j, lane]
            out.ranges[row, j, traces.HIGHEST] = work.highest[j, lane]
            out.ranges[row, j, traces.LEFT_RANGE_S] = work.left_range_s[j, lane]


@inlined
def run_lanes(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    script: Script,
    net: Solver,
    work: Stepper,
    out: Traces,
    first: int,
) -> None:
    """Runs the script's scenarios from `first`, as many as there are lanes."""
    _begin(fixed, law, script, net, work, first)
    samples, window = len(script.time_s), len(work.notes) // len(work.note)
    for opening in range(0, samples, window):
        closing = min(opening + window, samples)
        while True:
            lanes = both(is_set(work.running, 0), below(get(work.noted, 0), closing))
            time_s, sample_s = get(work.time_s, 0), get(work.next_sample_s, 0)
            act_s = get(work.next_act_s, 0)
            # A sample at an act's time shows the state just after it.
            noting = both(but_not(lanes, below(time_s, sample_s)), below(sample_s, act_s))
            acting = but_not(lanes, below(time_s, act_s))
            if any_of(noting):
                note_sample(fixed, script, work, noting, opening)
            elif any_of(acting):
                write_samples(layout, fixed, law, script, net, work, out, first, acting, opening)
                acting = both(acting, is_set(work.running, 0))
                _act(layout, fixed, law, script, net, work, first, acting)
            elif any_of(lanes):
                try_step(layout, fixed, law, script, net, work, lanes)
                _stop_hopeless(script, work, lanes)
            else:
                break
        lanes = above(get(work.noted, 0), get(work.written, 0))
        write_samples(layout, fixed, law, script, net, work, out, first, lanes, opening)
        if not any_of(is_set(work.running, 0)):
            break
    _write_summary(script, work, out, first)
