"""A grid's document, with its numbers as arrays."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from voltfold.client.nets import admittance_of
from voltfold.client.scenarios import Complexes

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    name: str
    base_mva: float
    frequency_hz: float
    frequency_assumed: bool
    """Nobody stated it, so machines and recordings are refused."""
    load_break_pu: float
    bus_ids: list[str]
    """The order of the buses in every array."""
    bus_kinds: list[str]
    bus_rows: dict[str, int]
    """The place of each of the file's buses. Those joined by a closed switch share one."""
    bus_labels: dict[str, dict[str, Any]]
    """By bus: its `name`, `base_kv`, `area` and `area_name`, where the file has them."""
    operating_point: Complexes
    admittance_entries: tuple[Complexes, tuple[Indices, Indices]]
    """Values, and their rows and columns, as `scipy.sparse.coo_array` takes them."""
    branches: list[dict[str, Any]]
    sources: list[dict[str, Any]]
    units: list[dict[str, Any]]
    loads: list[dict[str, Any]]
    dynamics_assumed: bool
    report: list[str]
    """What the import merged, dropped or assumed."""

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        matrix = document["admittance"]
        places = np.array(matrix["row"], np.int64), np.array(matrix["col"], np.int64)
        known: dict[str, Any] = document | {
            "operating_point": _joined(document["operating_point"]),
            "admittance_entries": (_joined(matrix), places),
        }
        return cls(**{field.name: known[field.name] for field in fields(cls)})

    @property
    def admittance(self) -> Complexes:
        """Dense and per unit. Each call makes a new one, which is yours to change."""
        values, places = self.admittance_entries
        matrix = np.zeros((len(self.bus_ids),) * 2, np.complex128)
        np.add.at(matrix, places, values)
        return matrix

    def admittance_of(self, net: Any) -> Any:
        """That of a changed pandapower net, as a SciPy sparse matrix in this grid's rows."""
        return admittance_of(net, self.bus_rows, self.base_mva)

    def __repr__(self) -> str:
        return (
            f"<Grid {self.name}: {len(self.bus_ids)} buses, {len(self.branches)} branches,"
            f" {len(self.sources)} sources{', dynamics assumed' * self.dynamics_assumed}>"
        )


def _joined(parts: dict[str, list[float]]) -> Complexes:
    return np.asarray(np.array(parts["re"]) + 1j * np.array(parts["im"]), np.complex128)
