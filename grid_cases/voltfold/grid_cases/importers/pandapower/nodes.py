"""Which of pandapower's internal nodes become matrix rows, and under which ids."""

from dataclasses import dataclass

import numpy as np
from pandapower.pypower.idx_bus import BUS_TYPE, NONE

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.importers.pandapower.elements import Net
from voltfold.grid_cases.network.elements import STAR


def star_id(trafo3w: int) -> str:
    return f"trafo3w:{trafo3w}{STAR}"


def internal_id(xward: int) -> str:
    return f"xward:{xward}:internal"


@dataclass(frozen=True)
class Nodes:
    of_bus: dict[str, int]  # dead buses too
    of_row: Indices
    bus_ids: tuple[str, ...]
    bus_rows: dict[str, int]

    @classmethod
    def of(cls, net: Net) -> "Nodes":
        """A row is named after the first of its buses. The nodes at open switches get none."""
        lookups = net._pd2ppc_lookups
        indices = {str(index): index for index in net.bus.index}
        for name, id_of in (("trafo3w", star_id), ("xward", internal_id)):
            indices |= zip(map(id_of, net[name].index), lookups["aux"].get(name, ()), strict=True)
        of_bus = {bus: int(lookups["bus"][index]) for bus, index in indices.items()}
        live = net._ppc["bus"][:, BUS_TYPE] != NONE
        names: dict[int, str] = {}
        for bus, node in of_bus.items():
            if live[node]:
                names.setdefault(node, bus)
        rows = {node: row for row, node in enumerate(names)}
        bus_rows = {bus: rows[node] for bus, node in of_bus.items() if node in rows}
        return cls(of_bus, np.array(list(names)), tuple(names.values()), bus_rows)
