"""Compiles a unit's programs to vector code, by LLVM, in a few hundredths of a second.

The kernels call that code by its address (`dispatch`). So they are compiled once for all grids, and
a new kind of unit costs only its own arithmetic.
"""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from voltfold.grid_cases.devices.equations import TERMINAL_ROWS, Equations
from voltfold.grid_cases.devices.program import Program
from voltfold.models.grid.simulation.cpu.lanes import (
    VECTOR,
    WIDTH,
    broadcast,
    call_function,
    root_estimate,
)
from voltfold.models.grid.simulation.cpu.records import (
    EMF,
    FIRST_CONSTANT,
    FIRST_SIGNAL,
    FIRST_STATE,
    OUTPUTS,
    RATES,
    UNIT,
)

_INTEGER, _SLOT, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
# The number of units, their slots, the shared constants and the lanes' own, the states, the
# terminals, the results and the signals.
SIGNATURE = ir.FunctionType(
    ir.VoidType(),
    [_INTEGER, _SLOT.as_pointer(), _DOUBLE.as_pointer(), *[VECTOR.as_pointer()] * 5],
)
_serials = count()


def address_of(equations: Equations, which: int, *, own_constants: bool) -> int:
    """Of the code of `EMF`, `RATES` or `OUTPUTS`, for shared constants or the lanes' own."""
    with global_compiler_lock:
        library, name = _compiled(equations, which, own_constants)
        return int(library.get_pointer_to_function(name))


@cache  # for good: a kernel may hold the address
def _compiled(equations: Equations, which: int, own_constants: bool) -> tuple[Any, str]:
    name = f"voltfold_units_{next(_serials)}"
    library = cpu_target.target_context.codegen().create_library(name)
    module = library.create_ir_module(name)
    function = ir.Function(module, SIGNATURE, name)
    for argument in function.args[1:]:
        argument.add_attribute("noalias")
    function.attributes.add("optsize")  # unrolling the loop over units would gain nothing
    builder = ir.IRBuilder(function.append_basic_block())
    with cgutils.for_range(builder, function.args[0]) as loop:
        _emit_unit(builder, loop.index, equations, which, own_constants)
    builder.ret_void()
    library.add_ir_module(module)
    library.finalize()
    return library, name


def _emit_unit(builder: Any, member: Any, equations: Equations, which: int, own: bool) -> None:
    _, slots, shared, constants, states, terminals, results, signals = builder.function.args
    state_count = len(equations.states)
    slots = builder.gep(slots, [builder.mul(member, _INTEGER(FIRST_STATE + state_count))])

    def slot(j: int) -> Any:
        return builder.zext(builder.load(builder.gep(slots, [_INTEGER(j)])), _INTEGER)

    def row(array: Any, j: int, first: int, stride: int = 1) -> Any:
        return builder.gep(
            array, [builder.add(builder.mul(slot(first), _INTEGER(stride)), _INTEGER(j))]
        )

    def load(array: int, j: int) -> Any:
        if array == 0 and not own:
            return broadcast(builder, builder.load(row(shared, j, FIRST_CONSTANT)))
        places = [
            lambda: row(constants, j, FIRST_CONSTANT),
            lambda: row(states, 0, FIRST_STATE + j),
            lambda: row(terminals, j, UNIT, TERMINAL_ROWS),
        ]
        return builder.load(places[array](), align=8)

    program = {EMF: equations.emf, RATES: equations.rates, OUTPUTS: equations.outputs}[which]
    for j, value in enumerate(_emit(builder, program, load)):
        if which != RATES:
            place = row(results, j, UNIT, len(program.results))
        elif j < state_count:
            place = row(results, 0, FIRST_STATE + j)
        else:
            place = row(signals, j - state_count, FIRST_SIGNAL)
        builder.store(value, place, align=8)


def _emit(builder: Any, program: Program, load: Callable[[int, int], Any]) -> list[Any]:
    """Products are fused into sums here. Left to LLVM, that could differ between the code for
    shared constants and that for the lanes' own, and a result would depend on its batch."""
    values: list[Any] = []

    def factors(k: int) -> list[Any]:
        operation, arguments = program.instructions[k]
        return [values[j] for j in arguments] if operation == "multiply" else []

    for operation, arguments in program.instructions:
        if operation in ("input", "literal"):
            values.append(load(*arguments) if operation == "input" else _literal(*arguments))
            continue
        operands = [values[k] for k in arguments]
        signed = builder.fneg if operation == "subtract" else lambda value: value
        if operation in ("add", "subtract") and (right := factors(arguments[1])):
            values.append(_multiply_add(builder, signed(right[0]), right[1], operands[0]))
        elif operation in ("add", "subtract") and (left := factors(arguments[0])):
            values.append(_multiply_add(builder, left[0], left[1], signed(operands[1])))
        else:
            values.append(_OPERATIONS[operation](builder, *operands))
    return [values[k] for k in program.results]


def _literal(value: float) -> Any:
    return VECTOR([value] * WIDTH)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call_function(builder, f"llvm.fmuladd.v{WIDTH}f64", a, b, c)


def _inverse_sqrt(builder: Any, a: Any) -> Any:
    """To 13 digits, by one step of third order from the processor's estimate."""
    estimate = root_estimate(cpu_target.target_context, builder, a)
    error = _multiply_add(builder, builder.fneg(builder.fmul(a, estimate)), estimate, _literal(1))
    series = _multiply_add(builder, error, _literal(0.375), _literal(0.5))
    return _multiply_add(builder, builder.fmul(estimate, error), series, estimate)


def _tanh(builder: Any, a: Any) -> Any:
    for lane in map(_SLOT, range(WIDTH)):
        value = call_function(builder, "tanh", builder.extract_element(a, lane))
        a = builder.insert_element(a, value, lane)
    return a


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": ir.IRBuilder.fadd,
    "subtract": ir.IRBuilder.fsub,
    "multiply": ir.IRBuilder.fmul,
    "divide": ir.IRBuilder.fdiv,
    "minimum": lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a),
    "maximum": lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a),
    "where": lambda builder, sign, a, b: builder.select(
        builder.fcmp_ordered(">", sign, _literal(0)), a, b
    ),
    "round": lambda builder, a: call_function(builder, f"llvm.rint.v{WIDTH}f64", a),
    "inverse_sqrt": _inverse_sqrt,
    "tanh": _tanh,
}
