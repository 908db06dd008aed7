"""The network equations: at each bus, power into the network plus the load's is the source's."""

import numpy as np
from scipy import sparse

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.network.loads import SMALLEST_VM_PU, Loads


def generation_pu(admittance: sparse.csr_array, loads: Loads, v: Complexes) -> Complexes:
    """(..., bus) the power that a source must supply at each bus: zero at a load bus."""
    current = (admittance @ v.reshape(-1, v.shape[-1]).T).T.reshape(v.shape)
    return np.asarray(v * np.conj(current) + loads.consumption_pu(np.abs(v)))


def generation_derivatives(
    admittance: sparse.csr_array, loads: Loads, v: Complexes
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The complex derivatives of `generation_pu` by Re v and by Im v, for one state."""
    vm = np.maximum(np.abs(v), SMALLEST_VM_PU)
    own = np.conj(admittance @ v)
    load = loads.derivative_pu(vm) / vm
    others = sparse.diags_array(v) @ admittance.conj()
    by_re = sparse.diags_array(own + load * v.real) + others
    by_im = sparse.diags_array(1j * own + load * v.imag) - 1j * others
    return by_re.tocsr(), by_im.tocsr()


def generation_jacobian(
    admittance: sparse.csr_array, loads: Loads, v: Complexes, rows: Indices, cols: Indices
) -> sparse.csr_array:
    """Real form: (Re, then Im, of the power at `rows`) by (Re, then Im, of v at `cols`)."""
    by_re, by_im = generation_derivatives(admittance, loads, v)
    both = sparse.hstack([by_re[rows][:, cols], by_im[rows][:, cols]])
    return sparse.vstack([both.real, both.imag], format="csr")
