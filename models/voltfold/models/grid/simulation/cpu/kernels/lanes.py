"""Numbers that hold one value per scenario, and compile to vector instructions.

Kernels use them like scalars: `put(v, i, get(y, k) * get(v, j) + 1.0)`. Real ones live in arrays of
shape (n, WIDTH) and complex ones in (n, 2, WIDTH). No operation mixes lanes, except `any_of`, so a
scenario's arithmetic is the same whatever runs beside it. What cannot be done for all lanes at once
goes in a loop over `own_lanes()`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, make_attribute_wrapper, models, overload, register_model

from voltfold.models.grid.simulation.cpu.kernels.jit import inlined

WIDTH = 8
Lanes = Any  # real, complex or mask lanes; these types exist only inside compiled code

VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_INDEX = ir.IntType(32)
_FUSE = ("contract",)  # fused multiply-add, but no reordering


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _PairType(types.Type):  # type: ignore[misc]
    pass


_real, _mask, _complex = _VectorType("reals"), _VectorType("mask"), _PairType("complexes")
register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS if kind == _mask else VECTOR)
)
register_model(_PairType)(
    lambda manager, kind: models.StructModel(manager, kind, [("real", _real), ("imag", _real)])
)
make_attribute_wrapper(_PairType, "real", "real")
make_attribute_wrapper(_PairType, "imag", "imag")


def _is_complex(*kinds: Any) -> bool:
    return any(kind == _complex or isinstance(kind, types.Complex) for kind in kinds)


def _vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A scalar is broadcast."""
    if isinstance(kind, _VectorType):
        return value
    return broadcast(builder, context.cast(builder, value, kind, types.float64))


def broadcast(builder: Any, scalar: Any) -> Any:
    value = builder.insert_element(VECTOR(None), scalar, _INDEX(0))
    return builder.shuffle_vector(value, value, ir.VectorType(_INDEX, WIDTH)(None))


def _primitive(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """The typing and the code of an intrinsic on real lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _generate_rolled(context, builder)
        arguments = zip(signature.args, values, strict=True)
        return emit(builder, *(_vector(context, builder, *argument) for argument in arguments))

    return lambda *kinds: (result(*kinds), generate)


def _unary(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _primitive(result, emit)(a))


def _binary(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _primitive(result, emit)(a, b))


def call_function(builder: Any, name: str, *arguments: Any) -> Any:
    """A function whose result has the type of its first argument."""
    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _llvm_function(name: str) -> Any:
    return _unary(_real, lambda builder, a: call_function(builder, f"llvm.{name}.v{WIDTH}f64", a))


def _any_bit(builder: Any, mask: Any) -> Any:
    bits = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), ir.Constant(bits, 0))


splat = _unary(_real, lambda builder, a: a)
sqrt = _llvm_function("sqrt")
absolute = _llvm_function("fabs")
any_of = _unary(types.boolean, _any_bit)
# Both are true where a value is NaN, so that NaN counts as "too large" and "too small".
above = _binary(_mask, lambda builder, a, b: builder.fcmp_unordered(">", a, b))
below = _binary(_mask, lambda builder, a, b: builder.fcmp_unordered("<", a, b))
either = _binary(_mask, lambda builder, a, b: builder.or_(a, b))
but_not = _binary(_mask, lambda builder, a, b: builder.and_(a, builder.not_(b)))
both = _binary(_mask, lambda builder, a, b: builder.and_(a, b))
_add = _binary(_real, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_sub = _binary(_real, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_mul = _binary(_real, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_div = _binary(_real, lambda builder, a, b: builder.fdiv(a, b))
_select = intrinsic(
    lambda _, mask, a, b: _primitive(_real, lambda builder, *v: builder.select(*v))(mask, a, b)
)
pair = _binary(_complex, lambda builder, a, b: cgutils.make_anonymous_struct(builder, [a, b]))


def root_estimate(context: Any, builder: Any, a: Any) -> Any:
    """Of 1 / sqrt(a), to 14 bits or more. The exact way takes over twenty times as long."""
    if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
        every_lane = ir.IntType(WIDTH)(-1)
        return call_function(builder, "llvm.x86.avx512.rsqrt14.pd.512", a, a, every_lane)
    singles = ir.VectorType(ir.FloatType(), WIDTH)
    root = call_function(builder, f"llvm.sqrt.v{WIDTH}f32", builder.fptrunc(a, singles))
    return builder.fpext(builder.fdiv(singles([1.0] * WIDTH), root), VECTOR)


def _generate_holds(context: Any, builder: Any, _: Any, values: Any) -> Any:
    bits = builder.zext(builder.bitcast(values[0], ir.IntType(WIDTH)), values[1].type)
    return builder.trunc(builder.lshr(bits, values[1]), ir.IntType(1))


def _generate_rolled(context: Any, builder: Any, *_: Any) -> None:
    """Most loops here have two or three rounds, and LLVM's unrolling adds to what those cost."""
    builder.function.attributes.add("optsize")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    _generate_rolled(context, builder)
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    rows = ir.ArrayType(VECTOR, signature.args[0].ndim - 1)
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(
        builder.gep(builder.bitcast(data, rows.as_pointer()), [index]), VECTOR.as_pointer()
    )


def _generate_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _address(context, builder, signature, values)
    real = builder.load(address, align=8)
    if signature.return_type == _real:
        return real
    imag = builder.load(builder.gep(address, [_INDEX(1)]), align=8)
    return cgutils.make_anonymous_struct(builder, [real, imag])


def _generate_store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    address, kind = _address(context, builder, signature, values), signature.args[2]
    parts, part_kind = [values[2]], kind
    if _is_complex(kind):
        parts = cgutils.unpack_tuple(builder, values[2], 2)
        part_kind = _real if kind == _complex else kind.underlying_float
    for k, part in enumerate(parts):
        vector = _vector(context, builder, part_kind, part)
        builder.store(vector, builder.gep(address, [_INDEX(k)]), align=8)


# For a function that has others inlined. One that works on lanes itself needs no call of this.
keep_loops_rolled = intrinsic(lambda _: (types.void(), _generate_rolled))
holds = intrinsic(lambda _, mask, lane: (types.boolean(mask, types.intp), _generate_holds))
get = intrinsic(lambda _, a, i: ((_real if a.ndim == 2 else _complex)(a, i), _generate_load))
get_fresh = get  # of what another thread may write meanwhile
# Rows i and i + 1 of a real array, which `put` also takes as one complex value.
get_pair = intrinsic(lambda _, a, i: (_complex(a, i), _generate_load))
put = intrinsic(lambda _, a, i, value: (types.void(a, i, value), _generate_store))


def _chosen_by_type(choose: Callable[..., Any], target: Any = None) -> Any:
    """Compiles calls of `target` to what `choose` returns for the arguments' types."""
    target = target or (lambda *arguments: None)
    overload(target, jit_options={"forceinline": True, "_nrt": False}, strict=False)(choose)
    return target


@_chosen_by_type
def where(mask: Any, a: Any, b: Any) -> Any:
    if not _is_complex(a, b):
        return lambda mask, a, b: _select(mask, a, b)
    return lambda mask, a, b: pair(_select(mask, a.real, b.real), _select(mask, a.imag, b.imag))


def _operator(target: Any, *, reals: Any, complexes: Any, complex_real: Any = None) -> None:
    def choose(a: Any, b: Any) -> Any:
        if not any(kind in (_real, _complex) for kind in (a, b)):
            return None
        if not _is_complex(a, b):
            return reals
        if _is_complex(a):
            return complexes if _is_complex(b) else complex_real
        return None  # real times complex: write the complex factor first

    _chosen_by_type(choose, target)


for _target in (operator.add, operator.iadd):
    _operator(
        _target,
        reals=lambda a, b: _add(a, b),
        complexes=lambda a, b: pair(_add(a.real, b.real), _add(a.imag, b.imag)),
    )
for _target in (operator.sub, operator.isub):
    _operator(
        _target,
        reals=lambda a, b: _sub(a, b),
        complexes=lambda a, b: pair(_sub(a.real, b.real), _sub(a.imag, b.imag)),
    )
_operator(
    operator.mul,
    reals=lambda a, b: _mul(a, b),
    complexes=lambda a, b: pair(
        _sub(_mul(a.real, b.real), _mul(a.imag, b.imag)),
        _add(_mul(a.real, b.imag), _mul(a.imag, b.real)),
    ),
    complex_real=lambda a, b: pair(_mul(a.real, b), _mul(a.imag, b)),
)
_operator(operator.truediv, reals=lambda a, b: _div(a, b), complexes=None)


@inlined
def own_lanes() -> range:
    return range(WIDTH)
