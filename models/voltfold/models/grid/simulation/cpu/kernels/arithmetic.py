"""Small operations on lanes that are made of others."""

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import (
    Lanes,
    above,
    absolute,
    below,
    get,
    multiply_add,
    pair,
    put,
    splat,
    where,
)


@inlined
def conj(a: Lanes) -> Lanes:
    return pair(a.real, a.imag * -1.0)


@inlined
def squared(a: Lanes) -> Lanes:
    """|a|^2."""
    return multiply_add(a.real, a.real, a.imag * a.imag)


@inlined
def complex_zero(array: Reals) -> Lanes:
    """Of this array's width and precision."""
    return pair(splat(array, 0.0), 0.0)


@inlined
def longer_part(a: Lanes) -> Lanes:
    return larger(absolute(a.real), absolute(a.imag))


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
