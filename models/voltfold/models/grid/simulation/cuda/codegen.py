"""Writes a unit set's programs as Python on `thread_lanes`: the GPU's twin of `cpu.dispatch`."""

from collections.abc import Iterator

from voltfold.grid_cases.devices.equations import TERMINAL_ROWS, Equations
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.models.grid.simulation.cpu.kernels.records import (
    BY_STATE,
    FIRST_CONSTANT,
    FIRST_SIGNAL,
    FIRST_STATE,
    PROGRAMS,
    UNIT,
    program_of,
)

_OPERATIONS = {
    "literal": "{!r}",
    "add": "x{} + x{}",
    "subtract": "x{} - x{}",
    "multiply": "x{} * x{}",
    "divide": "x{} / x{}",
    "minimum": "where(x{1} < x{0}, x{1}, x{0})",
    "maximum": "where(x{1} > x{0}, x{1}, x{0})",
    "where": "where(x{} > 0.0, x{}, x{})",
    "round": "rint(x{})",
    "inverse_sqrt": "inverse_sqrt(x{})",
    "tanh": "tanh(x{})",
}
_IMPORTS = """\
from math import inf, nan
from voltfold.models.grid.simulation.cuda.thread_lanes import (
    get, get_shared_or_own, inlined, inverse_sqrt, put, rint, tanh, where
)"""
_ARGUMENTS = "constants, states, terminals, results, signals"


def dispatch_source(units: UnitSet) -> str:
    """It depends on the groups' programs, and not on their numbers or how many units they have."""
    lines, groups = [_IMPORTS], list(enumerate(units.groups))
    for number, group in groups:
        for which in PROGRAMS:
            lines += ["@inlined", f"def run_{which}_{number}(slots, {_ARGUMENTS}):"]
            lines += (f"    {line}" for line in _for_one_unit(group.equations, which))
    lines += ["@inlined", f"def run_program(units, which, {_ARGUMENTS}):"]
    # One code for both kinds of constants: two could round differently, and a result would
    # depend on its batch.
    lines += ["    constants = constants if len(constants) else units.constants"]
    for which in PROGRAMS:
        for number, group in groups:
            start, end = (f"units.first_slot[{k}]" for k in (number, number + 1))
            stride = FIRST_STATE + len(group.equations.states)
            lines += [
                f"    if which == {which}:",
                f"        for first in range({start}, {end}, {stride}):",
                f"            run_{which}_{number}(units.slots[first:], {_ARGUMENTS})",
            ]
    return "\n".join(lines)


def _for_one_unit(equations: Equations, which: int) -> Iterator[str]:
    program, state_count = program_of(equations, which), len(equations.states)
    yield f"unit, constant = slots[{UNIT}], slots[{FIRST_CONSTANT}]"
    for k, (operation, arguments) in enumerate(program.instructions):
        if operation == "input":
            yield f"x{k} = {_load(*arguments)}"
        elif operation in _OPERATIONS:
            yield f"x{k} = {_OPERATIONS[operation].format(*arguments)}"
        else:
            raise NotImplementedError(f"The CUDA kernel has no operation {operation!r}.")
    for j, k in enumerate(program.results):
        if which not in BY_STATE:
            yield f"put(results, unit * {len(program.results)} + {j}, x{k})"
        elif j < state_count:
            yield f"put(results, slots[{FIRST_STATE + j}], x{k})"
        else:
            yield "if len(signals):"
            yield f"    put(signals, slots[{FIRST_SIGNAL}] + {j - state_count}, x{k})"


def _load(array: int, row: int) -> str:
    return (
        f"get_shared_or_own(constants, constant + {row})",
        f"get(states, slots[{FIRST_STATE + row}])",
        f"get(terminals, unit * {TERMINAL_ROWS} + {row})",
    )[array]
