"""The network equations: at each bus, power into the network plus the load's is the source's."""

import numpy as np
from scipy import sparse

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.network.loads import SMALLEST_VM_PU, Loads


def generation_pu(admittance: sparse.csr_array, loads: Loads, v: Complexes) -> Complexes:
    """(..., bus) the power that a source must supply at each bus: zero at a load bus."""
    current = (admittance @ v.reshape(-1, v.shape[-1]).T).T.reshape(v.shape)
    return np.asarray(v * np.conj(current) + loads.consumption_pu(np.abs(v)))


def generation_slopes(
    admittance: sparse.csr_array, loads: Loads, v: Complexes
) -> tuple[Indices, Indices, Complexes, Complexes]:
    """The complex derivatives of `generation_pu` by Re v and by Im v, for one state.

    They come after their rows and columns. Those at one place add up.
    """
    vm, buses = np.maximum(np.abs(v), SMALLEST_VM_PU), np.arange(len(v))
    own = np.conj(admittance @ v)
    load = loads.derivative_pu(vm) / vm
    rows = buses.repeat(np.diff(admittance.indptr))
    others = v[rows] * admittance.data.conj()
    return (
        np.concatenate([buses, rows]),
        np.concatenate([buses, admittance.indices]),
        np.concatenate([own + load * v.real, others]),
        np.concatenate([1j * own + load * v.imag, -1j * others]),
    )


def real_form(
    slopes: Complexes, rows: Indices, cols: Indices, shape: tuple[int, int]
) -> sparse.coo_array:
    """The real parts of these entries above their imaginary parts. Places below 0 are left out."""
    kept = (rows >= 0) & (cols >= 0)
    slopes, rows, cols = slopes[kept], rows[kept], cols[kept]
    places = np.concatenate([rows, rows + shape[0]]), np.concatenate([cols, cols])
    values = np.concatenate([slopes.real, slopes.imag])
    return sparse.coo_array((values, places), shape=(2 * shape[0], shape[1]))


def numbering(chosen: Indices, size: int, first: int = 0) -> Indices:
    """(size,) each one's place among the `chosen`, or -1."""
    places = np.full(size, -1)
    places[chosen] = first + np.arange(len(chosen))
    return places


def generation_jacobian(
    admittance: sparse.csr_array, loads: Loads, v: Complexes, rows: Indices, cols: Indices
) -> sparse.csr_array:
    """Real form: (Re, then Im, of the power at `rows`) by (Re, then Im, of v at `cols`)."""
    at, by, by_re, by_im = generation_slopes(admittance, loads, v)
    columns = [numbering(cols, len(v), first)[by] for first in (0, len(cols))]
    jacobian = real_form(
        np.concatenate([by_re, by_im]),
        np.tile(numbering(rows, len(v))[at], 2),
        np.concatenate(columns),
        (len(rows), 2 * len(cols)),
    )
    return jacobian.tocsr()
