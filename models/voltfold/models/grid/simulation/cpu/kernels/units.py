"""Joins the units to the network: it takes their emfs, and gives their voltages and currents."""

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.equations import I_RE, ONLINE, TERMINAL_ROWS, V_RE
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import is_set
from voltfold.models.grid.simulation.cpu.kernels.dispatch import run_program
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.fixed_point import outflow
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined, kernel
from voltfold.models.grid.simulation.cpu.kernels.lanes import get, get_pair, put, where
from voltfold.models.grid.simulation.cpu.kernels.records import (
    ALIGNING,
    EMF,
    OUTPUTS,
    RATES,
    Fixed,
    Solver,
    Stepper,
    UnitTable,
)


@inlined
def _run(units: UnitTable, which: int, work: Stepper, results: Reals, signals: Reals) -> None:
    run_program(units, which, work.constants, work.trial, work.terminals, results, signals)


@kernel
def set_emfs(units: UnitTable, work: Stepper) -> None:
    """Of `work.trial`, like the other two."""
    _run(units, EMF, work, work.emf, work.signals)


@kernel
def set_rates(
    layout: Layout, fixed: Fixed, units: UnitTable, net: Solver, work: Stepper, stage: int
) -> None:
    """Once the network is solved. Fills the stage's slopes, and the last stage's signals."""
    _set_terminals(layout, fixed, net, work)
    signals = work.signals[: len(work.signals) * (stage == len(work.weights) - 1)]
    _run(units, RATES, work, work.slopes[stage * len(work.state) :], signals)


@inlined
def set_outputs(layout: Layout, fixed: Fixed, units: UnitTable, net: Solver, work: Stepper) -> None:
    _set_terminals(layout, fixed, net, work)
    _run(units, OUTPUTS, work, work.outputs, work.signals)


@inlined
def align(layout: Layout, fixed: Fixed, units: UnitTable, net: Solver, work: Stepper) -> None:
    """Moves the grid-following units in `work.trial` towards their terminals' voltages."""
    moves = work.slopes[len(work.state) :]  # between steps, only the first stage's are of use
    for j in range(len(work.state)):
        put(moves, j, 0.0)
    _set_terminals(layout, fixed, net, work)
    _run(units, ALIGNING, work, moves, work.signals)
    for j in range(len(work.state)):
        put(work.trial, j, get(work.trial, j) + get(moves, j))


@inlined
def pass_on_events(fixed: Fixed, net: Solver, work: Stepper) -> None:
    """Whether each unit is online, and its set point's step."""
    for unit in range(len(fixed.unit_position)):
        put(work.terminals, unit * TERMINAL_ROWS + ONLINE, get(net.unit_state, unit))


@kernel
def _set_terminals(layout: Layout, fixed: Fixed, net: Solver, work: Stepper) -> None:
    for unit in range(len(fixed.unit_position)):
        i, first = fixed.unit_position[unit], unit * TERMINAL_ROWS
        if fixed.holds_bus[unit]:  # its equations take their own emf for the voltage
            put(work.terminals, first + I_RE, outflow(layout, fixed, net, i))
            continue
        v = get(net.v, i)
        put(work.terminals, first + V_RE, v)
        put(work.terminals, first + I_RE, (get(net.emf, unit) - v) * fixed.unit_admittance[unit])
        if fixed.by_outflow[unit]:  # but not under a bolted fault, whose current is not in that
            own, other = outflow(layout, fixed, net, i), get_pair(work.terminals, first + I_RE)
            put(work.terminals, first + I_RE, where(is_set(net.free, i), own, other))
