"""The vector types behind `lanes`, and LLVM's instructions for them."""

from typing import Any, Literal, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

_INDEX = ir.IntType(32)
_REGISTER_BITS = 512


class Vector(NamedTuple):
    width: int  # lanes
    bits: int  # of each number

    @property
    def number(self) -> Any:
        return ir.DoubleType() if self.bits == 64 else ir.FloatType()

    @property
    def ir_type(self) -> Any:
        return ir.VectorType(self.number, self.width)


DOUBLES, SINGLES = Vector(8, 64), Vector(16, 32)


class LanesType(types.Type):  # type: ignore[misc]
    """A complex one is one vector of twice the width: the real parts, then the imaginary ones."""

    def __init__(self, kind: Literal["real", "complex", "mask"], vector: Vector) -> None:
        self.kind, self.vector = kind, vector._replace(bits=64) if kind == "mask" else vector
        super().__init__(f"{kind}{self.vector.bits}x{vector.width}")

    @property
    def ir_type(self) -> Any:
        if self.kind == "mask" and self.vector.width == 1:
            return ir.IntType(1)  # LLVM's back end aborts on some vectors of one bit
        number = ir.IntType(1) if self.kind == "mask" else self.vector.number
        return ir.VectorType(number, self.vector.width * (1 + (self.kind == "complex")))


register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.ir_type))


def is_complex(kind: Any) -> bool:
    return isinstance(kind, types.Complex) or getattr(kind, "kind", None) == "complex"


def common_type(*kinds: Any) -> LanesType:
    """As in NumPy, a scalar takes on the precision of the lanes beside it."""
    vectors = [kind.vector for kind in kinds if isinstance(kind, LanesType)]
    bits = [k.vector.bits for k in kinds if isinstance(k, LanesType) and k.kind != "mask"]
    vector = Vector(vectors[0].width, max(bits, default=64))
    return LanesType("complex" if any(map(is_complex, kinds)) else "real", vector)


def converted(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """To this precision. A scalar is broadcast."""
    if isinstance(kind, LanesType):
        if kind.kind == "mask" or kind.vector.bits == vector.bits:
            return value
        convert = builder.fpext if vector.bits == 64 else builder.fptrunc
        return convert(value, ir.VectorType(vector.number, value.type.count))
    if isinstance(kind, types.Complex):
        own = cgutils.unpack_tuple(builder, value, 2)
        return joined(
            builder, *(converted(context, builder, x, kind.underlying_float, vector) for x in own)
        )
    number = context.cast(builder, value, kind, types.Float(f"float{vector.bits}"))
    return broadcast(builder, number, vector.width)


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    value = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INDEX(0))
    return picked(builder, value, value, [0] * width)


def picked(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(places))(places))


def joined(builder: Any, real: Any, imag: Any) -> Any:
    return picked(builder, real, imag, [*range(2 * real.type.count)])


def halves(builder: Any, value: Any) -> list[Any]:
    width = value.type.count // 2
    return [picked(builder, value, value, [*range(k, k + width)]) for k in (0, width)]


def call_function(builder: Any, name: str, *arguments: Any) -> Any:
    """A function whose result has the type of its first argument."""
    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def bits_of(vector: Any) -> int:
    return 64 if vector.type.element == ir.DoubleType() else 32


def llvm_function(name: str, builder: Any, *vectors: Any) -> Any:
    first = vectors[0]
    return call_function(builder, f"llvm.{name}.v{first.type.count}f{bits_of(first)}", *vectors)


def root_estimate(context: Any, builder: Any, a: Any) -> Any:
    """Of 1 / sqrt(a), to 14 bits or more. The exact way takes over twenty times as long."""
    width, bits = a.type.count, bits_of(a)
    if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
        count = _REGISTER_BITS // bits
        full = picked(builder, a, a, [k % width for k in range(count)])
        name = f"llvm.x86.avx512.rsqrt14.{'pd' if bits == 64 else 'ps'}.{_REGISTER_BITS}"
        estimate = call_function(builder, name, full, full, ir.IntType(count)(-1))
        return picked(builder, estimate, estimate, [*range(width)])
    singles = ir.VectorType(ir.FloatType(), width)
    root = llvm_function("sqrt", builder, builder.fptrunc(a, singles))
    return builder.fpext(builder.fdiv(singles([1.0] * width), root), a.type)
