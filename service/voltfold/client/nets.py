"""A pandapower net's admittance matrix, in the rows of a grid that was imported from it."""

import sys
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from voltfold.client.errors import refusal

_OWN_NODES = {"trafo3w": "trafo3w:{}:star", "xward": "xward:{}:internal"}  # the grid's ids


def is_net(given: object) -> bool:
    pandapower = sys.modules.get("pandapower")  # whoever has a net has imported it
    return pandapower is not None and isinstance(given, pandapower.pandapowerNet)


def admittance_of(net: Any, bus_rows: Mapping[str, int], base_mva: float) -> Any:
    """Sparse. pandapower's own leaves dead buses out, and has a node for each open switch."""
    net = deepcopy(net)
    net.user_pf_options.pop("tolerance_mva", None)
    # With this tolerance it only builds the matrix, which a net without a solution has too.
    sys.modules["pandapower"].runpp(
        net, tolerance_mva=np.inf, init="flat", calculate_voltage_angles=True, numba=False
    )
    matrix = net._ppc["internal"]["Ybus"].tocsr() * (net.sn_mva / base_mva)
    rows = _rows_by_node(net, bus_rows, matrix.shape[0])
    kept = np.array(list(rows))
    stubs = np.setdiff1d(np.arange(matrix.shape[0]), kept)
    own = matrix[kept][:, kept]
    if len(stubs):  # Kron reduction: no current enters at an open switch
        impedance = type(matrix)(np.linalg.inv(matrix[stubs][:, stubs].toarray()))
        own -= matrix[kept][:, stubs] @ impedance @ matrix[stubs][:, kept]
    own, places, size = own.tocoo(), np.array(list(rows.values())), max(bus_rows.values()) + 1
    return type(own)((own.data, (places[own.row], places[own.col])), shape=(size, size))


def _rows_by_node(net: Any, bus_rows: Mapping[str, int], live_nodes: int) -> dict[int, int]:
    lookups, indices = net._pd2ppc_lookups, {str(index): index for index in net.bus.index}
    for table, id_of in _OWN_NODES.items():
        ids = map(id_of.format, net[table].index)
        indices |= zip(ids, lookups["aux"].get(table, ()), strict=True)
    rows: dict[int, int] = {}
    nodes: dict[int, int] = {}
    for bus, index in indices.items():
        if not 0 <= (node := int(lookups["bus"][index])) < live_nodes:
            continue
        if (row := bus_rows.get(bus)) is None:
            problem = "is energised in this net, but not in the grid"
        elif rows.setdefault(node, row) != row:
            problem = "is joined to another bus by a switch that is open in the grid"
        elif nodes.setdefault(row, node) != node:
            problem = "is separated from another bus by a switch that is closed in the grid"
        else:
            continue
        raise refusal("admittance", f"bus {bus} {problem}. Add this net as a grid of its own.")
    return rows
