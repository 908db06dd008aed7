"""Joins the units to the network: it takes their emfs, and gives their voltages and currents."""

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.equations import I_RE, ONLINE, TERMINAL_ROWS, V_RE
from voltfold.models.grid.simulation.cpu.kernels.dispatch import run_program
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.fixed_point import outflow
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import get, put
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
def _run(units: UnitTable, which: int, work: Stepper, results: Reals, first: int) -> None:
    run_program(
        units, which, work.constants, work.trial, work.terminals, results, first, work.signals
    )


@inlined
def set_emfs(units: UnitTable, work: Stepper) -> None:
    """Of `work.trial`, like the other two."""
    _run(units, EMF, work, work.emf, 0)


@inlined
def set_rates(
    layout: Layout, fixed: Fixed, units: UnitTable, net: Solver, work: Stepper, stage: int
) -> None:
    """Once the network is solved. Fills the stage's slopes, and the signals."""
    _set_terminals(layout, fixed, net, work)
    _run(units, RATES, work, work.slopes, stage * len(work.state))


@inlined
def set_outputs(layout: Layout, fixed: Fixed, units: UnitTable, net: Solver, work: Stepper) -> None:
    _set_terminals(layout, fixed, net, work)
    _run(units, OUTPUTS, work, work.outputs, 0)


@inlined
def align(layout: Layout, fixed: Fixed, units: UnitTable, net: Solver, work: Stepper) -> None:
    """Moves the grid-following units in `work.trial` towards their terminals' voltages."""
    first = len(work.state)  # between steps, only the first stage's slopes are of use
    for j in range(len(work.state)):
        put(work.slopes, first + j, 0.0)
    _set_terminals(layout, fixed, net, work)
    _run(units, ALIGNING, work, work.slopes, first)
    for j in range(len(work.state)):
        put(work.trial, j, get(work.trial, j) + get(work.slopes, first + j))


@inlined
def pass_on_events(fixed: Fixed, net: Solver, work: Stepper) -> None:
    """Whether each unit is online, and its set point's step."""
    for unit in range(len(fixed.unit_position)):
        put(work.terminals, unit * TERMINAL_ROWS + ONLINE, get(net.unit_state, unit))


@inlined
def _set_terminals(layout: Layout, fixed: Fixed, net: Solver, work: Stepper) -> None:
    for unit in range(len(fixed.unit_position)):
        i, first = fixed.unit_position[unit], unit * TERMINAL_ROWS
        if fixed.holds_bus[unit]:  # its equations take their own emf for the voltage
            put(work.terminals, first + I_RE, outflow(layout, fixed, net, i))
        else:
            v = get(net.v, i)
            put(work.terminals, first + V_RE, v)
            current = (get(net.emf, unit) - v) * fixed.unit_admittance[unit]
            put(work.terminals, first + I_RE, current)
