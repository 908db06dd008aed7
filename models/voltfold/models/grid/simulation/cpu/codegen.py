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
from numba.core.registry import cpu_target

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.equations import CARRIED, TERMINAL_ROWS, Equations
from voltfold.grid_cases.devices.program import Instruction, Program, in_common
from voltfold.models.grid.simulation.cpu.kernels.jit import SOURCE_DIGEST
from voltfold.models.grid.simulation.cpu.kernels.records import (
    BY_STATE,
    EMF,
    FIRST_CONSTANT,
    FIRST_SIGNAL,
    FIRST_STATE,
    RATES,
    UNIT,
    program_of,
)
from voltfold.models.grid.simulation.cpu.kernels.vectors import (
    DOUBLES,
    Vector,
    bits_of,
    broadcast,
    call_function,
    llvm_function,
    root_estimate,
)
from voltfold.models.grid.simulation.cpu.machine_code import FUNCTION, address_in

_INTEGER, _SLOT, _POINTER = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer()
# The number of units, their slots, the shared constants and the lanes' own, the states, the
# terminals, the results and the signals.
SIGNATURE = ir.FunctionType(ir.VoidType(), [_INTEGER, *[_POINTER] * 7])
LONG_CHAIN = 10  # operations


@cache
def address_of(
    equations: Equations, which: int, vector: Vector = DOUBLES, *, own_constants: bool
) -> int:
    """Of the code of one of the `PROGRAMS`, for shared constants or the lanes' own.

    `RATES` must follow `EMF` at the same states.
    """
    programs = program_of(equations, which), equations.emf, equations.rates
    key = programs, equations.angles, equations.sets_emf, which, vector, own_constants
    return _compiled_loop(
        key, SIGNATURE, partial(_emit_unit, equations, which, vector, own_constants)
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
            DOUBLES,
            lambda k, j: builder.load(row(inputs, firsts[-1], firsts[k] + j), align=8),
        )
        for j, value in enumerate(values):
            builder.store(value, row(results, width, j), align=8)

    signature = ir.FunctionType(ir.VoidType(), [_INTEGER, *[DOUBLES.ir_type.as_pointer()] * 2])
    address = _compiled_loop((program, input_rows), signature, emit)
    code = CFUNCTYPE(None, c_int64, c_void_p, c_void_p)(address)

    def run(inputs: Reals) -> Reals:
        inputs = np.ascontiguousarray(inputs, dtype=float).reshape(-1, firsts[-1], DOUBLES.width)
        results = np.empty((len(inputs), width, DOUBLES.width))
        code(len(inputs), inputs.ctypes.data, results.ctypes.data)
        return results

    return run


def _compiled_loop(key: object, signature: Any, emit: Callable[[Any, Any], None]) -> int:
    """The address of a loop over what `emit` writes. Its first argument is the count.

    The `key` has all that it depends on, but for the kernels' source.
    """

    def written() -> ir.Module:
        module = cpu_target.target_context.create_module(FUNCTION)
        function = ir.Function(module, signature, FUNCTION)
        for argument in function.args[1:]:
            argument.add_attribute("noalias")
        function.attributes.add("optsize")  # unrolling the loop would gain nothing
        builder = ir.IRBuilder(function.append_basic_block())
        with cgutils.for_range(builder, function.args[0]) as loop:
            emit(builder, loop.index)
        builder.ret_void()
        return module

    return address_in((SOURCE_DIGEST, key), written)


def _emit_unit(
    equations: Equations, which: int, vector: Vector, own: bool, builder: Any, member: Any
) -> None:
    _, slots, shared, *arrays = builder.function.args
    constants, states, terminals, results, signals = (
        builder.bitcast(array, vector.ir_type.as_pointer()) for array in arrays
    )
    state_count, kinds = (
        len(equations.states),
        [*zip(equations.angles, equations.sets_emf, strict=True)],
    )
    first_slot = builder.mul(member, _INTEGER(FIRST_STATE + state_count))
    slots = builder.gep(builder.bitcast(slots, _SLOT.as_pointer()), [first_slot])

    def row(array: Any, j: int, first: int, stride: int = 1) -> Any:
        slot = builder.zext(builder.load(builder.gep(slots, [_INTEGER(first)])), _INTEGER)
        return builder.gep(builder.gep(array, [builder.mul(slot, _INTEGER(stride))]), [_INTEGER(j)])

    def state_row(array: Any, j: int) -> Any:
        """Neighbouring states of one kind stand side by side, and so share an address."""
        first = j
        while first and kinds[first - 1] == kinds[j]:
            first -= 1
        return row(array, j - first, FIRST_STATE + first)

    def load(array: int, j: int) -> Any:
        if array == 0 and not own:
            numbers = builder.bitcast(shared, ir.DoubleType().as_pointer())
            number = builder.fptrunc(builder.load(row(numbers, j, FIRST_CONSTANT)), vector.number)
            return broadcast(builder, number, vector.width)
        places = [
            lambda: row(constants, j, FIRST_CONSTANT),
            lambda: state_row(states, j),
            lambda: row(terminals, j, UNIT, TERMINAL_ROWS),
        ]
        return builder.load(places[array](), align=4)

    # A rotor's sine and cosine end a long chain, which the rates would have to wait for.
    shared_values = (
        in_common(equations.emf, equations.rates, LONG_CHAIN) if which in (EMF, RATES) else []
    )
    program, carried = program_of(equations, which), [*zip(CARRIED, shared_values, strict=False)]
    if which == RATES:
        steps = list(program.instructions)
        for j, (_, place) in carried:
            steps[place] = Instruction("input", (2, j))
        values = _emit(builder, Program(tuple(steps), program.results), vector, load)
    else:
        ends = (*program.results, *(place for _, (place, _) in carried))
        values = _emit(builder, Program(program.instructions, ends), vector, load)
        for j, _ in reversed(carried):
            builder.store(values.pop(), row(terminals, j, UNIT, TERMINAL_ROWS), align=4)
    if which not in BY_STATE:
        for j, value in enumerate(values):
            builder.store(value, row(results, j, UNIT, len(values)), align=4)
        return
    for j, value in enumerate(values[:state_count]):
        builder.store(value, state_row(results, j), align=4)
    with builder.if_then(cgutils.is_not_null(builder, signals)):  # LLVM moves their work here
        for j, value in enumerate(values[state_count:]):
            builder.store(value, row(signals, j, FIRST_SIGNAL), align=4)


def _literal_loader(builder: Any, program: Program, vector: Vector) -> Callable[[float], Any]:
    """From a table that LLVM cannot see into, or it would copy all of it to the stack first."""
    given = (
        arguments[0] for operation, arguments in program.instructions if operation == "literal"
    )
    numbers = list(dict.fromkeys([*_SERIES, *given]))
    content = ir.ArrayType(vector.number, len(numbers))(numbers)
    table = cgutils.global_constant(builder, "literals", content)
    table = builder.bitcast(table, vector.number.as_pointer())
    hidden = builder.asm(ir.FunctionType(table.type, [table.type]), "", "=r,0", [table], True)

    def literal(value: float) -> Any:
        if value == 0:
            return vector.ir_type(None)
        place = builder.gep(hidden, [_INTEGER(numbers.index(value))])
        (number := builder.load(place)).set_metadata(
            "invariant.load", builder.module.add_metadata([])
        )
        return broadcast(builder, number, vector.width)

    return literal


def _emit(
    builder: Any, program: Program, vector: Vector, load: Callable[[int, int], Any]
) -> list[Any]:
    """Products are fused into sums here. Left to LLVM, that could differ between the code for
    shared constants and that for the lanes' own, and a result would depend on its batch."""
    values, literal = list[Any](), _literal_loader(builder, program, vector)
    operations = _OPERATIONS | {"inverse_sqrt": partial(_inverse_sqrt, literal)}

    def factors(k: int) -> list[Any]:
        operation, arguments = program.instructions[k]
        return [values[j] for j in arguments] if operation == "multiply" else []

    for operation, arguments in program.instructions:
        if operation in ("input", "literal"):
            values.append(load(*arguments) if operation == "input" else literal(*arguments))
            continue
        operands = [values[k] for k in arguments]
        signed = builder.fneg if operation == "subtract" else lambda value: value
        if operation in ("add", "subtract") and (right := factors(arguments[1])):
            values.append(_multiply_add(builder, signed(right[0]), right[1], operands[0]))
        elif operation in ("add", "subtract") and (left := factors(arguments[0])):
            values.append(_multiply_add(builder, left[0], left[1], signed(operands[1])))
        else:
            values.append(operations[operation](builder, *operands))
    return [values[k] for k in program.results]


_multiply_add = partial(llvm_function, "fmuladd")
_SERIES = 1.0, 0.5, 0.375  # of (1 - x)^(-1/2)


def _inverse_sqrt(literal: Callable[[float], Any], builder: Any, a: Any) -> Any:
    """To 13 digits, by one step of third order from the processor's estimate."""
    one, first, second = map(literal, _SERIES)
    estimate = root_estimate(cpu_target.target_context, builder, a)
    error = _multiply_add(builder, builder.fneg(builder.fmul(a, estimate)), estimate, one)
    series = _multiply_add(builder, error, second, first)
    return _multiply_add(builder, builder.fmul(estimate, error), series, estimate)


def _lane_by_lane(name: str, builder: Any, *arguments: Any) -> Any:
    """A function of the C library."""
    result = arguments[0]
    name += "f" * (bits_of(result) == 32)
    for lane in map(_SLOT, range(result.type.count)):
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
        builder.fcmp_ordered(">", sign, sign.type(None)), a, b
    ),
    "round": partial(llvm_function, "rint"),
    "tanh": partial(_lane_by_lane, "tanh"),
    "arctan2": partial(_lane_by_lane, "atan2"),
}
