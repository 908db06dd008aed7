"""Numbers that hold one value per scenario, and compile to vector instructions.

Kernels use them like scalars: `put(v, i, get(y, k) * get(v, j) + 1.0)`. Real ones live in arrays of
shape (n, WIDTH) and complex ones in (n, 2, WIDTH). No operation mixes lanes, except `any_of`, so a
scenario's arithmetic is the same whatever runs beside it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, make_attribute_wrapper, models, overload, register_model

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.compiled.jit import inlined

WIDTH = 8
Lanes = Any  # real, complex or mask lanes; these types exist only inside compiled code

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_FUSE = ("contract",)  # fused multiply-add, but no reordering


def real_lanes(count: int) -> Reals:
    """Zeros that start on a cache line."""
    raw = np.zeros((count + 8) * WIDTH)
    skip = -raw.ctypes.data % 64 // 8
    return raw[skip : skip + count * WIDTH].reshape(count, WIDTH)


def complex_lanes(count: int) -> Reals:
    return real_lanes(2 * count).reshape(count, 2, WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _PairType(types.Type):  # type: ignore[misc]
    pass


_real, _mask, _complex = _VectorType("reals"), _VectorType("mask"), _PairType("complexes")
register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS if kind == _mask else _VECTOR)
)
register_model(_PairType)(
    lambda manager, kind: models.StructModel(manager, kind, [("real", _real), ("imag", _real)])
)
make_attribute_wrapper(_PairType, "real", "real")
make_attribute_wrapper(_PairType, "imag", "imag")


def _is_complex(*kinds: Any) -> bool:
    return any(kind == _complex or isinstance(kind, types.Complex) for kind in kinds)


def _primitive(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """The typing and the code of an intrinsic on real lanes. Scalar arguments are broadcast."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = []
        for kind, value in zip(signature.args, values, strict=True):
            if not isinstance(kind, _VectorType):
                first = ir.Constant(ir.IntType(32), 0)
                scalar = context.cast(builder, value, kind, types.float64)
                value = builder.insert_element(ir.Constant(_VECTOR, None), scalar, first)
                everywhere = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
                value = builder.shuffle_vector(value, value, everywhere)
            vectors.append(value)
        return emit(builder, *vectors)

    return lambda *kinds: (result(*kinds), generate)


def _unary(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _primitive(result, emit)(a))


def _binary(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _primitive(result, emit)(a, b))


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        kind, full_name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [a])

    return _unary(_real, emit)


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
both = _binary(_mask, lambda builder, a, b: builder.and_(a, b))
_add = _binary(_real, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_sub = _binary(_real, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_mul = _binary(_real, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_div = _binary(_real, lambda builder, a, b: builder.fdiv(a, b))
_select = intrinsic(
    lambda _, mask, a, b: _primitive(_real, lambda builder, *v: builder.select(*v))(mask, a, b)
)
pair = _binary(_complex, lambda builder, a, b: cgutils.make_anonymous_struct(builder, [a, b]))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


def _generate_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=8)


def _generate_store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _address(context, builder, signature, values), align=8)


_load = intrinsic(lambda _, array, index: (_real(array, index), _generate_load))
_store = intrinsic(
    lambda _, array, index, value: (types.void(array, index, value), _generate_store)
)


def _chosen_by_type(choose: Callable[..., Any], target: Any = None) -> Any:
    """Compiles calls of `target` to what `choose` returns for the arguments' types."""
    target = target or (lambda *arguments: None)
    overload(target, jit_options={"forceinline": True, "_nrt": False}, strict=False)(choose)
    return target


@_chosen_by_type
def get(array: Any, i: Any) -> Any:
    if array.ndim == 2:
        return lambda array, i: _load(array, i)
    return lambda array, i: pair(_load(array, 2 * i), _load(array, 2 * i + 1))


@_chosen_by_type
def put(array: Any, i: Any, value: Any) -> Any:
    if array.ndim == 2:
        return lambda array, i, value: _store(array, i, splat(value))
    return lambda array, i, value: (
        _store(array, 2 * i, splat(value.real)),
        _store(array, 2 * i + 1, splat(value.imag)),
    )[0]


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
def conj(a: Lanes) -> Lanes:
    return pair(a.real, a.imag * -1.0)


@inlined
def squared(a: Lanes) -> Lanes:
    """|a|^2."""
    return a.real * a.real + a.imag * a.imag


@inlined
def larger(a: Lanes, b: Lanes) -> Lanes:
    """The maximum. A NaN in `b` is passed on, and one in `a` may be lost."""
    return where(above(b, a), b, a)


@inlined
def smaller(a: Lanes, b: Lanes) -> Lanes:
    return where(below(b, a), b, a)


@inlined
def get_lane(array: Reals, i: int, lane: int) -> complex:
    return complex(array[i, 0, lane], array[i, 1, lane])


@inlined
def put_lane(array: Reals, i: int, lane: int, value: complex) -> None:
    array[i, 0, lane], array[i, 1, lane] = value.real, value.imag
