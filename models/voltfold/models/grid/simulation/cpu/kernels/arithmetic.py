"""Small operations on lanes that are made of others."""

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    below,
    get,
    pair,
    put,
    where,
)


@inlined
def conj(a: Lanes) -> Lanes:
    return pair(a.real, a.imag * -1.0)


@inlined
def squared(a: Lanes) -> Lanes:
    """|a|^2."""
    return a.real * a.real + a.imag * a.imag


@inlined
def minus_product(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """total - a b, in the order that makes it four fused multiply-adds."""
    return pair(
        total.real - a.real * b.real + a.imag * b.imag,
        total.imag - a.imag * b.real - a.real * b.imag,
    )


@inlined
def larger(a: Lanes, b: Lanes) -> Lanes:
    """The maximum. A NaN in `b` is passed on, and one in `a` may be lost."""
    return where(above(b, a), b, a)


@inlined
def smaller(a: Lanes, b: Lanes) -> Lanes:
    return where(below(b, a), b, a)


@inlined
def update(array: Reals, i: int, lanes: Lanes, value: Lanes) -> None:
    """`put`, in these lanes only."""
    put(array, i, where(lanes, value, get(array, i)))


@inlined
def is_set(array: Reals, i: int) -> Lanes:
    return above(get(array, i), 0.0)
