"""What `cpu.lanes` and `cpu.jit` are on a GPU, where a lane is a thread.

Lanes are plain numbers, and the last axis of a work array runs over all threads of a launch, so a
warp's loads and stores are contiguous. A warp is what a vector is on the CPU: `any_of` is its vote,
so its threads take every branch together, and those with nothing to do are masked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import cuda, types
from numba.extending import intrinsic

from voltfold.grid_cases.arrays import Reals

F = TypeVar("F", bound=Callable[..., Any])
Lanes = Any

_SIMULATED = cuda.config.ENABLE_CUDASIM  # the simulator runs Python as it is
# A call copies what it needs of the records from the launch's constant memory to the thread's
# stack. That pays only for what is large, seldom run and called from many places.
_CALLED = {"solve_by_newton"}


def inlined(function: F) -> F:
    return function if _SIMULATED else cast(F, cuda.jit(device=True, forceinline=True)(function))


def kernel(function: F) -> F:
    body = inlined(function)
    if _SIMULATED or function.__name__ not in _CALLED:
        return body

    def called(*arguments: Any) -> Any:
        _never_inline()
        keep_loops_rolled()
        return body(*arguments)

    return cast(F, cuda.jit(device=True)(called))


def _marker(attribute: str) -> Any:
    """A call of it gives the calling function this attribute of LLVM's."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        builder.function.attributes.add(attribute)

    return (lambda: None) if _SIMULATED else intrinsic(lambda _: (types.void(), generate))


def _generate_multiply_add(context: Any, builder: Any, _: Any, values: Any) -> Any:
    """One instruction. The compiler would widen plain arithmetic to 64 bits, which take ten."""
    kind = ir.FunctionType(ir.IntType(32), [ir.IntType(32)] * 3)
    return builder.asm(kind, "mad.lo.u32 $0, $1, $2, $3;", "=r,r,r,r", values, side_effect=False)


_multiply_add = (
    (lambda a, b, c: int(a) * b + c)
    if _SIMULATED
    else intrinsic(lambda _, a, b, c: (types.uint32(*[types.uint32] * 3), _generate_multiply_add))
)
_never_inline = _marker("noinline")
keep_loops_rolled = _marker("optsize")  # most have two or three rounds
_load_uncached: Any = operator.getitem if _SIMULATED else cuda.ldcg
inverse_sqrt = (lambda a: 1 / np.sqrt(a)) if _SIMULATED else cuda.libdevice.rsqrt
rint = np.rint if _SIMULATED else cuda.libdevice.rint


@inlined
def own_lanes(array: Any) -> tuple[int]:
    return (cuda.grid(1),)


@inlined
def any_of(mask: Lanes) -> bool:
    """A block is one warp. The simulator has this vote, and not the warp's own."""
    return bool(cuda.syncthreads_or(np.int32(mask)))


@inlined
def holds(mask: Lanes, lane: int) -> Lanes:
    return mask


@inlined
def splat(array: Reals, a: Lanes) -> Lanes:
    return np.float64(a)


@inlined
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if isinstance(a, complex):
        return pair(a.real * b + c.real, a.imag * b + c.imag)
    return a * b + c


@inlined
def pair(real: Lanes, imag: Lanes) -> Lanes:
    return np.complex128(complex(real, imag))


@inlined
def _place(array: Reals, row: int) -> Any:
    """The engine sees to it that 32 bits do."""
    return _multiply_add(row, array.shape[-1], cuda.grid(1))


@inlined
def get_pair(array: Reals, i: int) -> Lanes:
    return pair(array.flat[_place(array, i)], array.flat[_place(array, i + 1)])


@inlined
def get(array: Reals, i: int) -> Lanes:
    if array.ndim == 2:
        return array.flat[_place(array, i)]
    return get_pair(array, 2 * i)


@inlined
def get_shared_or_own(array: Reals, i: int) -> Lanes:
    """Of a real array with one column for all threads, or one for each."""
    columns = array.shape[1]
    return array.flat[_multiply_add(i, columns, cuda.grid(1) * (columns > 1))]


@inlined
def get_fresh(array: Reals, i: int) -> Lanes:
    """Past the multiprocessor's cache, which does not notice what the host writes."""
    return _load_uncached(array, (np.int64(i), np.int64(cuda.grid(1))))


@inlined
def put(array: Reals, i: int, value: Lanes) -> None:
    row = i * (array.ndim - 1)
    array.flat[_place(array, row)] = value.real
    if array.ndim == 3 or isinstance(value, complex):
        array.flat[_place(array, row + 1)] = value.imag


@inlined
def where(mask: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return a if mask else b


@inlined
def above(a: Lanes, b: Lanes) -> Lanes:
    """True where a value is NaN, like `below`."""
    return not a <= b


@inlined
def below(a: Lanes, b: Lanes) -> Lanes:
    return not a >= b


@inlined
def either(a: Lanes, b: Lanes) -> Lanes:
    return a | b


@inlined
def both(a: Lanes, b: Lanes) -> Lanes:
    return a & b


@inlined
def but_not(a: Lanes, b: Lanes) -> Lanes:
    return a & (not b)


@inlined
def absolute(a: Lanes) -> Lanes:
    return abs(a)


@inlined
def sqrt(a: Lanes) -> Lanes:
    return np.float64(math.sqrt(a))


@inlined
def tanh(a: Lanes) -> Lanes:
    return np.float64(math.tanh(a))
