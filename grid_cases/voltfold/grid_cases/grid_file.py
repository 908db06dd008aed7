"""A grid as stored: one JSON document that reads back to the last bit."""

from typing import Self

from voltfold.grid_cases.arrays import Complexes, from_parts
from voltfold.grid_cases.grid import Branch, Grid, Source
from voltfold.grid_cases.loads import Loads
from voltfold.grid_cases.stored import Stored, digest
from voltfold.grid_cases.strict import Strict


class _Vector(Strict):
    re: list[float]
    im: list[float]

    @classmethod
    def of(cls, values: Complexes) -> Self:
        return cls(re=values.real.tolist(), im=values.imag.tolist())

    def values(self) -> Complexes:
        return from_parts(self.re, self.im)


class _GridFile(Stored):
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


def dump_grid(grid: Grid) -> bytes:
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
    )
    return document.model_dump_json().encode()


def load_grid(content: bytes) -> Grid:
    file = _GridFile.read(content)
    parts = file.load_power_pu, file.load_current_pu, file.load_impedance_pu
    power, current, impedance = (part.values() for part in parts)
    return Grid(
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
    )


def grid_digest(grid: Grid) -> str:
    return digest(dump_grid(grid))
