"""The network as a short-circuit study sees it."""

import numpy as np
from scipy.sparse import csc_array, diags_array

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network

LEAKAGE_PU = 1e-9  # to ground, without which a dead bus would make the matrix singular


def unit_admittances_pu(units: UnitSet, network: Network) -> Complexes:
    """(unit,) 0 for one that is out, and very large for one with no impedance."""
    return np.asarray(network.of_units(units)[0] / (units.impedance_pu + LEAKAGE_PU))


def short_circuit_matrix(grid: Grid, units: UnitSet, network: Network) -> csc_array:
    """Loads are admittances, and sources are shorted behind theirs."""
    vm_pu = np.abs(grid.live_voltages)
    shunts_pu = np.conj(grid.loads.consumption_pu(vm_pu)) / vm_pu**2 + LEAKAGE_PU
    shunts_pu[grid.source_rows] += units.by_source(unit_admittances_pu(units, network))
    shunts_pu[grid.slack_rows] += 1 / LEAKAGE_PU
    return (network.admittance + diags_array(shunts_pu)).tocsc()
