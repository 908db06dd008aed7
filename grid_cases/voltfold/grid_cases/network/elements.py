"""What a grid consists of: its branches, DC lines and sources, and the labels of its buses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from voltfold.grid_cases.devices.unit import TERMINAL, Device, Plant, Unit, part_name
from voltfold.grid_cases.text import LONGEST_WORD, storable

STAR = ":star"  # ends the id of the row where a transformer's three windings meet
INTERNAL = STAR, TERMINAL, ":internal"  # the last is the source within a Ward equivalent
NO_RATING_FROM_MVA = 9900.0  # files write 0, 9900, 9999 and more for "no limit"
_FROM_TO_CIRCUIT = re.compile(r"((?:\d{1,12}-){2,3})(.+)")

UnitKey = tuple[int, str]  # a source's index, and the id of one of its units


@dataclass(frozen=True)
class BusLabel:
    """What the grid's file says of a bus. None of it enters the equations."""

    name: str | None = None
    base_kv: float | None = None
    area: str | None = None
    area_name: str | None = None

    @classmethod
    def of(cls, name: object, base_kv: float, area: object, area_name: object = None) -> "BusLabel":
        """From a file's cells, which may be blank, 0 or NaN."""
        stated_kv = float(base_kv) if 0 < base_kv < np.inf else None
        return cls(stated_name(name), stated_kv, stated_name(area), stated_name(area_name))


def stated_name(cell: object) -> str | None:
    """Text or a number, short and storable. None for any other cell."""
    if isinstance(cell, Real):
        cell = f"{float(cell):.15g}" if -1e15 < float(cell) < 1e15 else None
    return (storable(cell.strip()[:LONGEST_WORD]) or None) if isinstance(cell, str) else None


@dataclass(frozen=True)
class Branch:
    """A two-port: (i_from, i_to) = [[y_ff, y_ft], [y_tf, y_tt]] (v_from, v_to), into the branch."""

    id: str
    from_bus: str
    to_bus: str
    admittance_pu: tuple[complex, complex, complex, complex]  # y_ff, y_ft, y_tf, y_tt when closed
    in_service: bool = True
    # A cable that is open at one end only still draws charging current at the other.
    open_shunts_pu: tuple[complex, complex] = (0j, 0j)
    name: str | None = None
    ratings_mva: tuple[float, ...] = ()  # the file's A (continuous), B and C; 0 where it has none

    @property
    def rating_mva(self) -> float | None:
        """The continuous rating."""
        return (self.ratings_mva or (0,))[0] or None

    @property
    def element(self) -> str:
        """Its id, or for a winding such as `name:hv` or `name:1`, that of its transformer."""
        is_winding = self.from_bus.endswith(STAR) or self.to_bus.endswith(STAR)
        return self.id.rpartition(":")[0] if is_winding else self.id

    @classmethod
    def series(cls, id: str, from_bus: str, to_bus: str, impedance_pu: complex) -> "Branch":
        y = 1 / impedance_pu
        return cls(id, from_bus, to_bus, (y, -y, -y, y))

    @property
    def initial_pu(self) -> tuple[complex, complex, complex, complex]:
        """What the branch adds to the admittance matrix at the operating point."""
        at_from, at_to = self.open_shunts_pu
        return self.admittance_pu if self.in_service else (at_from, 0j, 0j, at_to)

    @property
    def tripped_pu(self) -> tuple[complex, complex, complex, complex]:
        """What it adds after a trip. A winding has no breaker at the star, so its core stays."""
        y_ff, y_ft, y_tf, y_tt = self.admittance_pu
        at_from = y_ff - y_ft * y_tf / y_tt if self.from_bus.endswith(STAR) else 0j
        at_to = y_tt - y_ft * y_tf / y_ff if self.to_bus.endswith(STAR) else 0j
        return at_from, 0j, 0j, at_to


def stated_ratings(figures_mva: Iterable[float]) -> tuple[float, ...]:
    """For `Branch.ratings_mva`, without the placeholders."""
    ratings_mva = tuple(float(mva) if 0 < mva < NO_RATING_FROM_MVA else 0.0 for mva in figures_mva)
    return ratings_mva if any(ratings_mva) else ()


def in_any_order(branch: str) -> str:
    """The same for every spelling of a RAW branch's FROM-TO-CIRCUIT. Other ids stay as they are."""
    if not (found := _FROM_TO_CIRCUIT.fullmatch(branch)):
        return branch
    return "-".join([*sorted(found[1].split("-")[:-1]), found[2].upper()])


@dataclass(frozen=True)
class DcLine:
    """Its converters are constant-power loads, which stop while either end has no voltage."""

    id: str
    buses: tuple[str, str]
    drawn_pu: tuple[complex, complex]  # at each end; the grid's loads include it


@dataclass(frozen=True)
class Source:
    """All generation with dynamics on one row: one unit, or a plant of several."""

    bus: str
    rating_pu: float
    device: Device
    assumed: bool = False  # its device, a parameter of it, or its rating is a guess
    rating_assumed: bool = False  # it is neither the file's nameplate nor stated
    nameplate_pu: float | None = None  # the file's, while an assumed device has another rating
    only_rating_assumed: bool = False  # so stating the rating is all that it takes
    assumed_parts: tuple[str, ...] = ()  # by `part_name`; none stands for all of an assumed device
    merged: int = 0  # how many generators of a file that has no ids for them; 0 if not known
    units_out: tuple[str, ...] = ()  # ids of those out of service; only a snapshot has any

    @property
    def in_service(self) -> bool:
        return not self.units_out or len(self.units_out) < len(self.unit_shares)

    @property
    def grid_bus(self) -> str:
        """Its own bus, unless that is behind a step-up transformer in a generator's record."""
        return self.bus.partition(":")[0] if self.bus.endswith(TERMINAL) else self.bus

    @property
    def unit_shares(self) -> dict[str, float]:
        """Of its rating, by its units' ids."""
        if not isinstance(self.device, Plant):
            return {"1": 1.0}
        whole = sum(unit.rating_share for unit in self.device.units.values())
        return {id: unit.rating_share / whole for id, unit in self.device.units.items()}

    @property
    def running_shares(self) -> dict[str, float]:
        """The same, of the units in service."""
        return {id: share for id, share in self.unit_shares.items() if id not in self.units_out}

    def assumed_roles(self, unit: Unit) -> set[str]:
        """Of one of its units. The other parts are stated, by a DYR record or by `dynamics`."""
        if self.assumed_parts:
            return {role for role in unit.models if part_name(unit.id, role) in self.assumed_parts}
        return set(unit.models) if self.assumed and not self.only_rating_assumed else set()
