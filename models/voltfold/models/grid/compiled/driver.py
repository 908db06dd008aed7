"""Runs scenarios, a vector of lanes at a time, through their acts and output samples.

Steps do not stop at samples, which are interpolated and then solved onto the constraints. So the
output spacing has no effect on the trajectory.
"""

import math
from collections.abc import Callable

from voltfold.grid_cases.devices import DP, DQ, VOLTAGE_RATES
from voltfold.models import dormand_prince as rk
from voltfold.models.grid import traces
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.fixed_point import (
    refresh_lane,
    residual_pu,
    retry_by_newton,
    solve,
)
from voltfold.models.grid.compiled.jit import SOURCE_DIGEST, entry_point, inlined, kernel
from voltfold.models.grid.compiled.lanes import (
    WIDTH,
    Lanes,
    above,
    any_of,
    below,
    both,
    get,
    get_lane,
    larger,
    put,
    put_lane,
    splat,
    where,
)
from voltfold.models.grid.compiled.records import Fixed, Law, Script, Solver, Stepper
from voltfold.models.grid.compiled.sources import evaluate_sources
from voltfold.models.grid.compiled.stepping import (
    LAST,
    accept,
    interpolate,
    try_step,
    watch_load_break,
)
from voltfold.models.grid.traces import Traces


@kernel
def _begin(fixed: Fixed, script: Script, net: Solver, work: Stepper, first: int) -> None:
    for slot, value in enumerate(script.table):
        put(net.table, slot, value)
    for i, voltage in enumerate(fixed.rest_voltage):
        put(net.v, i, voltage)
    for j in range(len(work.state)):
        put(work.state, j, 0.0)
    for j in range(len(work.signals)):
        put(work.lowest, j, 0.0)
        put(work.highest, j, 0.0)
        put(work.left_range_s, j, math.inf)
    for array in (work.time_s, work.next_act_s, work.amplitude, work.residual, work.running):
        put(array, 0, 0.0)
    put(work.load_break_s, 0, math.inf)
    for lane in range(min(WIDTH, len(script.scenario) - first)):
        work.running[0, lane], work.steps[lane] = 1, 0
        work.next_act[lane] = script.acts[first + lane, 0]
        for source, emf in enumerate(script.emf[first + lane]):
            work.state[source * fixed.states_per_source, lane] = emf.real
            work.state[source * fixed.states_per_source + 1, lane] = emf.imag
        for source in range(script.hidden_states.shape[1]):
            for j, state in enumerate(script.hidden_states[first + lane, source]):
                work.state[source * fixed.states_per_source + VOLTAGE_RATES + j, lane] = state
        for j, number in enumerate(script.own_numbers[first + lane]):
            work.own_numbers[j, lane] = number


@inlined
def _stop(work: Stepper, out: Traces, row: int, lane: int, ending: int, time_s: float) -> None:
    work.running[0, lane] = work.chosen[0, lane] = 0
    out.ending[row], out.stopped_at_s[row] = ending, time_s


@kernel
def _solve_exactly(layout: Layout, fixed: Fixed, net: Solver, work: Stepper, lanes: Lanes) -> Lanes:
    """At `work.trial`. Returns the residual, and sets `net.failed` where it is not rounding."""
    solve(layout, fixed, net, work.trial, lanes, splat(fixed.mismatch_pu))
    solved = both(lanes, below(get(net.failed, 0), 0.5))
    residual = residual_pu(layout, fixed, net)
    rough = both(solved, above(residual, fixed.rounding_pu))
    if any_of(rough):
        retry_by_newton(layout, fixed, net, rough)
        residual = residual_pu(layout, fixed, net)
    put(
        net.failed, 0, where(solved, where(above(residual, 1e3 * fixed.rounding_pu), 1.0, 0.0), 1.0)
    )
    return residual


@kernel
def _act(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    script: Script,
    net: Solver,
    work: Stepper,
    out: Traces,
    first: int,
) -> None:
    """Changes the chosen lanes' networks. The voltages jump; the states do not."""
    for lane in range(WIDTH):
        if not work.chosen[0, lane]:
            continue
        case, time_s, act = first + lane, work.time_s[0, lane], work.next_act[lane]
        if time_s >= script.halt_s[case]:
            _stop(work, out, script.scenario[case], lane, traces.HALTED, time_s)
            continue
        for edit in range(script.act_edits[act], script.act_edits[act + 1]):
            put_lane(net.table, script.edit_slot[edit], lane, script.edit_value[edit])
        refresh_lane(layout, fixed, net, lane)
        following_s = script.act_time_s[act + 1] if act + 1 < script.acts[case, 1] else math.inf
        work.next_act[lane], work.step_s[0, lane] = act + 1, rk.FIRST_STEP_S
        work.next_act_s[0, lane] = min(following_s, script.halt_s[case])
    for j in range(len(work.state)):
        put(work.trial, j, get(work.state, j))
    # Starting from no excess finds the upper solution, also when a fault has just pulled v down.
    for i in range(layout.solved):
        put(net.excess, i, 0j)
    _solve_exactly(layout, fixed, net, work, above(get(work.chosen, 0), 0.0))
    for lane in range(WIDTH):
        if work.chosen[0, lane] and net.failed[0, lane]:
            row = script.scenario[first + lane]
            _stop(work, out, row, lane, traces.NO_SOLUTION, work.time_s[0, lane])
    # A step of no length: nothing that an earlier scenario left in the lane may leak into it.
    lanes = above(get(work.chosen, 0), 0.0)
    for slot in range(len(work.slopes)):
        put(work.slopes, slot, where(lanes, 0.0, get(work.slopes, slot)))
    for i in range(layout.solved):
        put(work.excess_after, i, where(lanes, get(net.excess, i), get(work.excess_after, i)))
    evaluate_sources(layout, fixed, law, net, work, LAST)
    accept(layout, fixed, net, work, lanes, get(work.time_s, 0), splat(0.0))


@inlined
def _stop_hopeless(
    script: Script, net: Solver, work: Stepper, out: Traces, first: int, sample_s: float
) -> None:
    for lane in range(WIDTH):
        if not work.chosen[0, lane]:
            continue
        work.steps[lane] += 1
        ending = traces.FINISHED
        if work.amplitude[0, lane] > rk.UNBOUNDED_AMPLITUDE:
            ending = traces.UNBOUNDED
        elif (
            work.step_s[0, lane] < rk.SMALLEST_STEP_S
            or work.steps[lane] > script.max_steps[first + lane]
        ):
            ending = traces.NO_SOLUTION if net.failed[0, lane] else traces.TOO_STIFF
        if ending != traces.FINISHED:
            _stop(
                work,
                out,
                script.scenario[first + lane],
                lane,
                ending,
                min(work.time_s[0, lane], sample_s),
            )


@kernel
def _write_sample(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    script: Script,
    net: Solver,
    work: Stepper,
    out: Traces,
    first: int,
    sample: int,
) -> None:
    time_s, running = script.time_s[sample], above(get(work.running, 0), 0.0)
    interpolate(layout, net, work, time_s)
    residual = _solve_exactly(layout, fixed, net, work, running)
    solved = both(running, below(get(net.failed, 0), 0.5))
    put(work.residual, 0, larger(get(work.residual, 0), where(solved, residual, 0.0)))
    watch_load_break(layout, fixed, net, work, solved, splat(time_s))
    if out.sources.shape[1]:
        evaluate_sources(layout, fixed, law, net, work, LAST)
    for lane in range(WIDTH):
        if not work.running[0, lane]:
            continue
        row = script.scenario[first + lane]
        if net.failed[0, lane]:
            _stop(work, out, row, lane, traces.NO_SOLUTION, time_s)
            continue
        out.samples[row] = sample + 1
        for bus, i in enumerate(layout.position):
            out.voltages[row, sample, bus] = get_lane(net.v, i, lane)
        if out.sources.shape[1]:
            _write_sources(fixed, net, work, out, row, sample, lane)


@kernel
def _write_sources(
    fixed: Fixed, net: Solver, work: Stepper, out: Traces, row: int, sample: int, lane: int
) -> None:
    for source in range(len(fixed.source_position)):
        power, speed = 0j, math.nan
        if net.source_state[source, 0, lane]:
            j = source * (len(work.signals) // len(fixed.source_position))
            change = complex(work.signals[j + DP, lane], work.signals[j + DQ, lane])
            power = (fixed.rest_power[source] + change) * (1 / fixed.per_rating[source])
            power += net.source_state[source, 1, lane]
            j = LAST * len(work.state) + source * fixed.states_per_source
            rate = complex(work.slopes[j, lane], work.slopes[j + 1, lane])
            emf = get_lane(net.emf, source, lane)
            speed = (rate * emf.conjugate()).imag / abs(emf) ** 2
        out.sources[row, sample, source, traces.POWER] = power.real
        out.sources[row, sample, source, traces.REACTIVE_POWER] = power.imag
        out.sources[row, sample, source, traces.SPEED] = speed


@kernel
def _write_summary(script: Script, work: Stepper, out: Traces, first: int) -> None:
    for lane in range(min(WIDTH, len(script.scenario) - first)):
        row = script.scenario[first + lane]
        out.max_residual_pu[row], out.steps[row] = work.residual[0, lane], work.steps[lane]
        out.load_break_at_s[row] = work.load_break_s[0, lane]
        for j in range(len(work.signals)):
            out.ranges[row, j, traces.LOWEST] = work.lowest[j, lane]
            out.ranges[row, j, traces.HIGHEST] = work.highest[j, lane]
            out.ranges[row, j, traces.LEFT_RANGE_S] = work.left_range_s[j, lane]


def _keyed_on(digest: str) -> Callable[..., int]:
    @entry_point
    def run_lanes(
        layout: Layout,
        fixed: Fixed,
        law: Law,
        script: Script,
        net: Solver,
        work: Stepper,
        out: Traces,
        first: int,
    ) -> int:
        """Runs the script's scenarios from `first`, as many as there are lanes."""
        _begin(fixed, script, net, work, first)
        for sample, sample_s in enumerate(script.time_s):
            while True:
                acts = steps = False
                for lane in range(WIDTH):
                    due = work.next_act_s[0, lane] <= min(work.time_s[0, lane], sample_s)
                    work.chosen[0, lane] = due and work.running[0, lane] > 0
                    acts |= work.chosen[0, lane] > 0
                if acts:
                    _act(layout, fixed, law, script, net, work, out, first)
                    continue
                for lane in range(WIDTH):
                    behind = work.time_s[0, lane] < sample_s
                    work.chosen[0, lane] = behind and work.running[0, lane] > 0
                    steps |= work.chosen[0, lane] > 0
                if not steps:
                    break
                try_step(layout, fixed, law, script, net, work)
                _stop_hopeless(script, net, work, out, first, sample_s)
            if not any_of(above(get(work.running, 0), 0.0)):
                break
            _write_sample(layout, fixed, law, script, net, work, out, first, sample)
        _write_summary(script, work, out, first)
        return len(digest)

    return run_lanes


run_lanes = _keyed_on(SOURCE_DIGEST)
