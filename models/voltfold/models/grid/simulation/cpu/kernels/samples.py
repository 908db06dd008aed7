"""Output samples: buffered as a lane passes them, then solved onto the constraints and written.

Lanes pass a sample at different moments. If each had to wait there for the others, it would idle
for up to half of the time.
"""

import math

from voltfold.grid_cases.devices.equations import OUTPUTS
from voltfold.models.grid.simulation import traces
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import larger, smaller, update
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.fixed_point import complete, solve, solve_exactly
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined, kernel
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    any_of,
    below,
    both,
    but_not,
    get,
    get_pair,
    holds,
    own_lanes,
    put,
    splat,
)
from voltfold.models.grid.simulation.cpu.kernels.monitors import monitor_load_break
from voltfold.models.grid.simulation.cpu.kernels.records import (
    INTERPOLANT_TERMS,
    EventTable,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.kernels.stepping import interpolate
from voltfold.models.grid.simulation.cpu.kernels.units import set_emfs, set_outputs
from voltfold.models.grid.simulation.traces import Traces

SAMPLE_SHARE = 0.3  # of a step's mismatch, for a sample that need not be exact


@inlined
def stop(work: Stepper, lanes: Lanes, ending: Lanes, time_s: Lanes) -> None:
    update(work.running, 0, lanes, 0.0)
    update(work.ending, 0, lanes, ending)
    update(work.stopped_at_s, 0, lanes, time_s)


@kernel
def buffer_sample(
    fixed: Fixed, events: EventTable, work: Stepper, lanes: Lanes, opening: int
) -> None:
    """Each lane's next one. The window opens at sample `opening`."""
    interpolate(fixed, work, get(work.next_sample_s, 0))
    size, last = len(work.dense_output), len(events.time_s) - 1
    for lane in own_lanes(work.state):
        if holds(lanes, lane):
            sample = int(work.buffered[0, lane])
            buffered = work.buffer[(sample - opening) * size :]
            for j in range(size):
                buffered[j, lane] = work.dense_output[j, lane]
            work.buffered[0, lane] = sample + 1
            work.next_sample_s[0, lane] = events.time_s[min(sample + 1, last)]


@kernel
def write_samples(
    layout: Layout,
    fixed: Fixed,
    units: UnitTable,
    events: EventTable,
    net: Solver,
    work: Stepper,
    out: Traces,
    first: int,
    lanes: Lanes,
    opening: int,
) -> None:
    """All that these lanes have buffered, on the networks that they have now."""
    followed = 2 * (len(work.interpolant) // INTERPOLANT_TERMS)
    for sample in range(opening, len(events.time_s)):
        lanes = both(lanes, above(get(work.buffered, 0), sample))
        if not any_of(lanes):
            break
        due = both(lanes, below(get(work.written, 0), sample + 1))
        if not any_of(due):
            continue
        offset, time_s = (
            (sample - opening) * len(work.dense_output),
            splat(work.time_s, events.time_s[sample]),
        )
        for j in range(0, followed, 2):
            put(work.trial, j, get_pair(work.buffer, offset + j))
        for k in range(len(fixed.loaded)):
            put(net.applied, fixed.loaded[k], get_pair(work.buffer, offset + followed + 2 * k))
        set_emfs(units, work)
        if events.has_exact_samples:
            failed, residual = solve_exactly(layout, fixed, net, due)
        else:
            allowed = smaller(1.0, get(work.amplitude, 0)) * (events.tolerance * SAMPLE_SHARE)
            failed = solve(
                layout, fixed, net, due, larger(fixed.mismatch_pu, allowed * fixed.power_scale)
            )
            residual = splat(net.free, math.nan)
            complete(fixed, net)
        stop(work, failed, traces.NO_SOLUTION, time_s)
        update(work.buffered, 0, failed, sample)
        due = but_not(due, failed)
        update(work.written, 0, due, sample + 1)
        update(work.max_residual, 0, due, larger(get(work.max_residual, 0), residual))
        monitor_load_break(fixed, net, work, due, time_s)
        if out.units.shape[1]:
            set_outputs(layout, fixed, units, net, work)
        for lane in own_lanes(work.state):
            if holds(due, lane):
                row = events.scenario[first + lane]
                voltages = out.voltages[row, sample]
                for bus in range(len(voltages)):
                    i = layout.position[bus]
                    voltages[bus] = complex(net.v[i, 0, lane], net.v[i, 1, lane])
                if out.units.shape[1]:
                    for unit, outputs in enumerate(out.units[row, sample]):
                        for j in range(OUTPUTS):
                            outputs[j] = work.outputs[unit * OUTPUTS + j, lane]
