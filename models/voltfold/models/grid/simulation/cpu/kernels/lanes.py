"""Numbers that hold one value per scenario, and compile to vector instructions.

Kernels use them like scalars: `put(v, i, get(y, k) * get(v, j) + 1.0)`. Real ones live in arrays of
shape (n, lanes) and complex ones in (n, 2, lanes), whose types give their width and precision. No
operation mixes lanes, except `any_of`, and none is fused unless it says so. So a scenario's
arithmetic is the same whatever runs beside it, and in a vector of any width. What cannot be done
for all lanes at once goes in a loop over `own_lanes`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, type_callable

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.vectors import (
    DOUBLES,
    LanesType,
    Vector,
    common_type,
    converted,
    halves,
    is_complex,
    joined,
    llvm_function,
)

WIDTH = DOUBLES.width  # of an array that does not say
Lanes = Any  # real, complex or mask lanes; these types exist only inside compiled code

_Emit = Callable[..., Any]  # from a builder and the arguments' values
_PARTS = "real", "imag"
_BIT = ir.IntType(1)  # the mask of one lane


@infer_getattr
class _Parts(AttributeTemplate):  # type: ignore[misc]
    key = LanesType

    def generic_resolve(self, kind: LanesType, name: str) -> Any:
        return LanesType("real", kind.vector) if name in _PARTS and is_complex(kind) else None


lower_getattr_generic(LanesType)(
    lambda _, builder, kind, value, name: halves(builder, value)[_PARTS.index(name)]
)


def _generate_rolled(context: Any, builder: Any, *_: Any) -> None:
    """Most loops here have two or three rounds, and LLVM's unrolling adds to what those cost."""
    builder.function.attributes.add("optsize")


def _generator(emit: _Emit) -> Callable[..., Any]:
    """`emit` gets vectors of one precision. Beside a complex one, a real one is doubled up."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _generate_rolled(context, builder)
        common, arguments = common_type(*signature.args), []
        for kind, value in zip(signature.args, values, strict=True):
            own = converted(context, builder, value, kind, common.vector)
            is_half = is_complex(common) and not is_complex(kind) and own.type != _BIT
            arguments.append(joined(builder, own, own) if is_half else own)
        return emit(builder, *arguments)

    return generate


def _primitive(emit: _Emit, kind: Any, *arguments: Any) -> tuple[Any, Callable[..., Any]]:
    """An intrinsic's signature and code. Its result is of this `kind`, or as its arguments are."""
    result = common_type(*arguments)
    return (LanesType(kind, result.vector) if kind else result)(*arguments), _generator(emit)


def _unary(emit: _Emit) -> Any:
    return intrinsic(lambda _, a: _primitive(emit, None, a))


def _binary(emit: _Emit, kind: str) -> Any:
    return intrinsic(lambda _, a, b: _primitive(emit, kind, a, b))


def _ternary(emit: _Emit) -> Any:
    return intrinsic(lambda _, a, b, c: _primitive(emit, None, a, b, c))


def _as_integer(builder: Any, mask: Any) -> Any:
    bits = mask if mask.type == _BIT else builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.zext(bits, ir.IntType(64))


def _compared(relation: str, builder: Any, *sides: Any) -> Any:
    if sides[0].type.count == 1:
        sides = tuple(builder.extract_element(side, _BIT(0)) for side in sides)
    return builder.fcmp_unordered(relation, *sides)


def _generate_any(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return builder.icmp_unsigned("!=", _as_integer(builder, values[0]), ir.IntType(64)(0))


def _generate_holds(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return builder.trunc(builder.lshr(_as_integer(builder, values[0]), values[1]), _BIT)


sqrt = _unary(partial(llvm_function, "sqrt"))
absolute = _unary(partial(llvm_function, "fabs"))  # of each part
multiply_add = _ternary(partial(llvm_function, "fmuladd"))  # a b + c, with a real b
where = _ternary(ir.IRBuilder.select)
pair = _binary(joined, "complex")
# Both are true where a value is NaN, so that NaN counts as "too large" and "too small".
above = _binary(partial(_compared, ">"), "mask")
below = _binary(partial(_compared, "<"), "mask")
either = _binary(ir.IRBuilder.or_, "mask")
both = _binary(ir.IRBuilder.and_, "mask")
but_not = _binary(lambda builder, a, b: builder.and_(a, builder.not_(b)), "mask")
any_of = intrinsic(lambda _, mask: (types.boolean(mask), _generate_any))
holds = intrinsic(lambda _, mask, lane: (types.boolean(mask, types.intp), _generate_holds))
# For a function that has others inlined. One that works on lanes itself needs no call of this.
keep_loops_rolled = intrinsic(lambda _: (types.void(), _generate_rolled))


def _held_in(array: Any, kind: Any = None) -> LanesType:
    vector = Vector(getattr(array, "width", WIDTH), array.dtype.bitwidth)
    return LanesType(kind or ("real" if array.ndim == 2 else "complex"), vector)


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: LanesType) -> Any:
    _generate_rolled(context, builder)
    array, row = signature.args[0], _held_in(signature.args[0])
    data = context.make_array(array)(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    place = builder.gep(builder.bitcast(data, row.ir_type.as_pointer()), [index], inbounds=True)
    return builder.bitcast(place, kind.ir_type.as_pointer())


def _generate_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _address(context, builder, signature, values, signature.return_type)
    return builder.load(address, align=4)


def _generate_store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    array, _, given = signature.args
    kind = _held_in(array, "complex" if is_complex(given) else "real")
    value = converted(context, builder, values[2], given, kind.vector)
    builder.store(value, _address(context, builder, signature, values, kind), align=4)


def _generate_splat(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return converted(context, builder, values[1], signature.args[1], signature.return_type.vector)


get = intrinsic(lambda _, a, i: (_held_in(a)(a, i), _generate_load))
get_fresh = get  # of what another thread may write meanwhile
# Rows i and i + 1 of a real array, which `put` also takes as one complex value.
get_pair = intrinsic(lambda _, a, i: (_held_in(a, "complex")(a, i), _generate_load))
put = intrinsic(lambda _, a, i, value: (types.void(a, i, value), _generate_store))
# A real value as lanes of this array's width and precision.
splat = intrinsic(lambda _, a, value: (_held_in(a, "real")(a, value), _generate_splat))


def _complex_product(builder: Any, a: Any, b: Any) -> Any:
    (a_real, a_imag), (b_real, b_imag) = halves(builder, a), halves(builder, b)
    turned = builder.fmul(
        joined(builder, a_imag, a_imag), joined(builder, builder.fneg(b_imag), b_real)
    )
    return llvm_function("fmuladd", builder, joined(builder, a_real, a_real), b, turned)


def _operator(target: Any, emit: _Emit, *complex_sides: tuple[bool, bool]) -> None:
    def result(a: Any, b: Any) -> LanesType | None:
        sides = is_complex(a), is_complex(b)
        has_lanes = isinstance(a, LanesType) or isinstance(b, LanesType)
        return (
            common_type(a, b) if has_lanes and sides in ((False, False), *complex_sides) else None
        )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_product = target is operator.mul and all(map(is_complex, signature.args))
        own = _generator(_complex_product if is_product else emit)
        return own(context, builder, signature, values)

    type_callable(target)(lambda _: result)
    for kinds in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(target, *kinds)(generate)


for _target in (operator.add, operator.iadd):
    _operator(_target, ir.IRBuilder.fadd, (True, True))
for _target in (operator.sub, operator.isub):
    _operator(_target, ir.IRBuilder.fsub, (True, True))
_operator(operator.mul, ir.IRBuilder.fmul, (True, True), (True, False))
_operator(operator.truediv, ir.IRBuilder.fdiv)


@inlined
def own_lanes(array: Reals) -> range:
    return range(array.shape[-1])
