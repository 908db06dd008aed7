"""Compiles a unit's programs to vector code, by LLVM, in a few hundredths of a second.

The kernels call that code by its address (`dispatch`). So they are compiled once for all grids, and
a new kind of unit costs only its own arithmetic.
"""

from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int64, c_void_p
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.equations import TERMINAL_ROWS, Equations
from voltfold.grid_cases.devices.program import Program
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    VECTOR,
    WIDTH,
    broadcast,
    call_function,
    root_estimate,
)
from voltfold.models.grid.simulation.cpu.kernels.records import (
    BY_STATE,
    FIRST_CONSTANT,
    FIRST_SIGNAL,
    FIRST_STATE,
    UNIT,
    program_of,
)
from voltfold.models.grid.simulation.cpu.machine_code import FUNCTION, address_in

_INTEGER, _SLOT, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
# The number of units, their slots, the shared constants and the lanes' own, the states, the
# terminals, the results and the signals.
SIGNATURE = ir.FunctionType(
    ir.VoidType(),
    [_INTEGER, _SLOT.as_pointer(), _DOUBLE.as_pointer(), *[VECTOR.as_pointer()] * 5],
)


@cache
def address_of(equations: Equations, which: int, *, own_constants: bool) -> int:
    """Of the code of one of the `PROGRAMS`, for shared constants or the lanes' own."""
    with global_compiler_lock:
        return _compiled_loop(
            SIGNATURE, lambda builder, k: _emit_unit(builder, k, equations, which, own_constants)
        )


@cache
def vectorised(program: Program, input_rows: tuple[int, ...]) -> Callable[[Reals], Reals]:
    """The program from (vector, row, lane) to the same. The rows are its inputs', end to end."""
    firsts, width = [0, *accumulate(input_rows)], len(program.results)

    def emit(builder: Any, vector: Any) -> None:
        def row(array: Any, stride: int, j: int) -> Any:
            return builder.gep(
                array, [builder.add(builder.mul(vector, _INTEGER(stride)), _INTEGER(j))]
            )

        _, inputs, results = builder.function.args
        values = _emit(
            builder,
            program,
            lambda k, j: builder.load(row(inputs, firsts[-1], firsts[k] + j), align=8),
        )
        for j, value in enumerate(values):
            builder.store(value, row(results, width, j), align=8)

    with global_compiler_lock:
        signature = ir.FunctionType(ir.VoidType(), [_INTEGER, *[VECTOR.as_pointer()] * 2])
        code = CFUNCTYPE(None, c_int64, c_void_p, c_void_p)(_compiled_loop(signature, emit))

    def run(inputs: Reals) -> Reals:
        inputs = np.ascontiguousarray(inputs, dtype=float).reshape(-1, firsts[-1], WIDTH)
        results = np.empty((len(inputs), width, WIDTH))
        code(len(inputs), inputs.ctypes.data, results.ctypes.data)
        return results

    return run


def _compiled_loop(signature: Any, emit: Callable[[Any, Any], None]) -> int:
    """The address of a loop over what `emit` writes. Its first argument is the count."""
    function = ir.Function(
        module := cpu_target.target_context.create_module(FUNCTION), signature, FUNCTION
    )
    for argument in function.args[1:]:
        argument.add_attribute("noalias")
    function.attributes.add("optsize")  # unrolling the loop would gain nothing
    builder = ir.IRBuilder(function.append_basic_block())
    with cgutils.for_range(builder, function.args[0]) as loop:
        emit(builder, loop.index)
    builder.ret_void()
    return address_in(module)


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

    program = program_of(equations, which)
    for j, value in enumerate(_emit(builder, program, load)):
        if which not in BY_STATE:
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


def _lane_by_lane(name: str, builder: Any, *arguments: Any) -> Any:
    """A function of the C library."""
    result = arguments[0]
    for lane in map(_SLOT, range(WIDTH)):
        value = call_function(builder, name, *(builder.extract_element(a, lane) for a in arguments))
        result = builder.insert_element(result, value, lane)
    return result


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
    "tanh": partial(_lane_by_lane, "tanh"),
    "arctan2": partial(_lane_by_lane, "atan2"),
}
