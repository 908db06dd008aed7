"""A grid as stored: one JSON document that reads back to the last bit."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from voltfold.grid_cases.arrays import Complexes, from_parts
from voltfold.grid_cases.network.elements import Branch, BusLabel, DcLine, Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.stored import Stored, digest, require
from voltfold.grid_cases.strict import Strict


class _Vector(Strict):
    re: list[float]
    im: list[float]

    @classmethod
    def of(cls, values: Complexes) -> Self:
        return cls(re=values.real.tolist(), im=values.imag.tolist())

    def values(self) -> Complexes:
        require(len(self.re) == len(self.im), "its grid does not have one value for each bus")
        return from_parts(self.re, self.im)


class _GridFile(Stored):
    format_version: int = 2  # 1 had fewer kinds of device, and its guesses only in its report
    name: str
    base_mva: float
    frequency_hz: float
    load_break_pu: float
    bus_ids: tuple[str, ...]
    bus_rows: dict[str, int]
    branches: tuple[Branch, ...]
    sources: tuple[Source, ...]
    slacks: tuple[str, ...]
    report: tuple[str, ...]
    shunts_pu: _Vector
    load_power_pu: _Vector
    load_current_pu: _Vector
    load_impedance_pu: _Vector
    operating_point: _Vector
    frequency_assumed: bool = False
    dc_lines: tuple[DcLine, ...] = ()
    bus_labels: dict[str, BusLabel] = Field(default_factory=dict)
    swing_buses: tuple[str, ...] = ()
    table_rows: dict[str, tuple[str, ...]] = Field(default_factory=dict)


def dump_grid(grid: Grid) -> bytes:
    assert grid.given_admittance is None, "such a snapshot lasts for one request"
    document = _GridFile(
        name=grid.name,
        base_mva=grid.base_mva,
        frequency_hz=grid.frequency_hz,
        load_break_pu=grid.loads.break_pu,
        bus_ids=grid.bus_ids,
        bus_rows=dict(grid.bus_rows),
        branches=grid.branches,
        sources=grid.sources,
        slacks=grid.slacks,
        report=grid.report,
        shunts_pu=_Vector.of(grid.shunts_pu),
        load_power_pu=_Vector.of(grid.loads.power_pu),
        load_current_pu=_Vector.of(grid.loads.current_pu),
        load_impedance_pu=_Vector.of(grid.loads.impedance_pu),
        operating_point=_Vector.of(grid.operating_point),
        frequency_assumed=grid.frequency_assumed,
        dc_lines=grid.dc_lines,
        bus_labels=dict(grid.bus_labels),
        swing_buses=grid.swing_buses,
        table_rows=dict(grid.table_rows),
    )
    return document.model_dump_json().encode()


def load_grid(content: bytes) -> Grid:
    file = _GridFile.read(content, "its grid")
    parts = file.load_power_pu, file.load_current_pu, file.load_impedance_pu
    power, current, impedance = (part.values() for part in parts)
    grid = Grid(
        name=file.name,
        base_mva=file.base_mva,
        frequency_hz=file.frequency_hz,
        bus_ids=file.bus_ids,
        bus_rows=file.bus_rows,
        branches=file.branches,
        shunts_pu=file.shunts_pu.values(),
        loads=Loads(power, current, impedance, file.load_break_pu),
        sources=file.sources,
        slacks=file.slacks,
        operating_point=file.operating_point.values(),
        report=file.report,
        frequency_assumed=file.frequency_assumed,
        dc_lines=file.dc_lines,
        bus_labels=file.bus_labels,
        swing_buses=file.swing_buses,
        table_rows=file.table_rows,
    )
    _check_sizes(grid)
    return _with_reported_guesses(grid) if file.format_version == 1 else grid


def _with_reported_guesses(grid: Grid) -> Grid:
    """Format 1 does not say where an imported rating came from, so a variant must state it."""
    report = " ".join(grid.report)
    imported = "The file holds no dynamics." in report
    return replace(
        grid,
        frequency_assumed="states no frequency;" in report,
        sources=tuple(replace(source, rating_assumed=imported) for source in grid.sources),
    )


def grid_digest(grid: Grid) -> str:
    return digest(dump_grid(grid))


def _check_sizes(grid: Grid) -> None:
    """The compiled kernels check no bounds."""
    loads = grid.loads
    by_bus = grid.operating_point, grid.shunts_pu, loads.power_pu, loads.current_pu
    require(
        grid.size and all(v.shape == (grid.size,) for v in (*by_bus, loads.impedance_pu)),
        "its grid does not have one value for each bus",
    )
    require(
        all(grid.bus_rows.get(bus) == row for row, bus in enumerate(grid.bus_ids))
        and all(0 <= row < grid.size for row in grid.bus_rows.values()),
        "its grid's bus_rows do not match its buses",
    )
    driven = [*(source.bus for source in grid.sources), *grid.slacks]
    ends = [bus for branch in grid.branches for bus in (branch.from_bus, branch.to_bus)]
    ends += [bus for line in grid.dc_lines for bus in line.buses]
    ends += grid.swing_buses
    require(all(bus in grid.bus_rows for bus in driven + ends), "its grid names a bus it lacks")
    require(
        driven and len({grid.bus_rows[bus] for bus in driven}) == len(driven),
        "its grid needs sources or slacks, each on a bus of its own",
    )
    require(
        min(grid.base_mva, grid.frequency_hz, *grid.ratings_pu) > 0
        and np.isfinite(grid.ratings_pu).all()
        and np.isfinite(grid.admittance_values).all()
        and np.isfinite([line.drawn_pu for line in grid.dc_lines]).all(),
        "its grid has a base, rating or admittance that is out of range",
    )
