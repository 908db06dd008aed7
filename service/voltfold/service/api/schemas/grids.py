"""A grid as the API shows it, and the forms that make one."""

from typing import Self

import numpy as np

from voltfold.grid_cases.devices.unit import Device, units_of
from voltfold.grid_cases.importers.dynamics import Dynamics
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import DEFAULT_BREAK_PU
from voltfold.grid_cases.strict import Strict
from voltfold.service.api.schemas.listings import Listing, Named
from voltfold.service.api.uploads import File, TextOrFile
from voltfold.service.inference.array_forms import Rectangular, SparseMatrix


class BranchOut(Strict):
    id: str
    from_bus: str
    to_bus: str
    in_service: bool
    name: str | None = None
    rating_mva: float | None = None
    """The continuous one. Like the name, it is left out if the file has none."""


class SourceOut(Strict):
    bus: str
    rating_mva: float
    p_mw: float
    q_mvar: float
    device: Device
    """A control that it lacks is left out."""
    assumed: bool
    """The device, one of its parameters or its rating is a guess and not the owner's."""
    rating_assumed: bool
    """The rating is neither the file's nameplate nor from `dynamics.ratings_mva`."""


class UnitOut(Strict):
    id: str
    """`BUS:ID`. Its parameters are in its source's `device`."""
    bus: str
    type: str
    controls: dict[str, str]
    """The type of each, by role."""
    assumed: list[str]
    """The roles, `generator` among them, whose model is a guess."""
    rating_mva: float
    p_mw: float
    q_mvar: float


class LoadOut(Strict):
    """Consumption at the operating point."""

    bus: str
    p_mw: float
    q_mvar: float


class GridOut(Strict):
    name: str
    base_mva: float
    frequency_hz: float
    frequency_assumed: bool
    """Neither the file nor the import stated it, so machines and recordings are refused."""
    load_break_pu: float
    bus_ids: list[str]
    bus_kinds: list[str]
    bus_rows: dict[str, int]
    bus_labels: dict[str, BusLabel]
    """What the file says of each bus."""
    operating_point: Rectangular
    admittance: SparseMatrix
    branches: list[BranchOut]
    sources: list[SourceOut]
    units: list[UnitOut]
    loads: list[LoadOut]
    dynamics_assumed: bool
    report: list[str]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        v, used = grid.operating_point, grid.admittance_values != 0
        y, loads_mva = (
            grid.admittance_values[used],
            grid.loads.consumption_pu(np.abs(v)) * grid.base_mva,
        )
        sources_mva = list(zip(grid.sources, grid.source_power_pu * grid.base_mva, strict=True))
        return cls(
            name=grid.name,
            base_mva=grid.base_mva,
            frequency_hz=grid.frequency_hz,
            frequency_assumed=grid.frequency_assumed,
            load_break_pu=grid.loads.break_pu,
            bus_ids=list(grid.bus_ids),
            bus_kinds=grid.bus_kinds,
            bus_rows=dict(grid.bus_rows),
            bus_labels=dict(grid.bus_labels),
            operating_point=Rectangular(re=v.real.tolist(), im=v.imag.tolist()),
            admittance=SparseMatrix(
                row=grid.pattern.rows[used].tolist(),
                col=grid.pattern.cols[used].tolist(),
                re=y.real.tolist(),
                im=y.imag.tolist(),
                shape=(grid.size, grid.size),
            ),
            branches=[BranchOut.model_validate(b, from_attributes=True) for b in grid.branches],
            sources=[
                SourceOut(
                    bus=source.bus,
                    rating_mva=source.rating_pu * grid.base_mva,
                    p_mw=mva.real,
                    q_mvar=mva.imag,
                    device=source.device,
                    assumed=source.assumed,
                    rating_assumed=source.rating_assumed,
                )
                for source, mva in sources_mva
            ],
            units=[
                UnitOut(
                    id=unit.name,
                    bus=unit.bus,
                    type=unit.generator.type,
                    controls={role: each.type for role, each in unit.generator.controls.items()},
                    assumed=sorted(role or "generator" for role in source.assumed_roles(unit)),
                    rating_mva=unit.rating_pu * grid.base_mva,
                    p_mw=unit.power_mva(mva).real,
                    q_mvar=unit.power_mva(mva).imag,
                )
                for source, mva in sources_mva
                for unit in units_of(source.bus, source.rating_pu, source.device)
            ],
            loads=[
                LoadOut(bus=bus, p_mw=mva.real, q_mvar=mva.imag)
                for bus, mva in zip(grid.bus_ids, loads_mva, strict=True)
                if mva
            ],
            dynamics_assumed=grid.dynamics_assumed,
            report=list(grid.report),
        )


class GridList(Listing):
    grids: list[Named]


class GridUpload(Strict):
    name: str
    file: File
    """A PSS/E RAW file, a MATPOWER case (.m) or a pandapower net (.json)."""
    dyr: File | None = None
    """PSS/E's dynamic data, beside a RAW file."""
    frequency_hz: float | None = None
    """By default the file's own. A MATPOWER case has none; machines and recordings need it."""
    load_break_pu: float = DEFAULT_BREAK_PU
    """Below this voltage a load acts as an impedance; 0 keeps constant power."""
    load_model: TextOrFile = None
    """How loads follow the voltage in a transient: `impedance`, `current`, `power`, or shares as
    JSON, such as `{"p": {"current": 1}, "q": {"impedance": 1}}`. Without it, as in the file."""
    dynamics: TextOrFile = None
    """JSON, like a variant's `dynamics`. What neither it nor `dyr` states is assumed."""


class Variant(Strict):
    name: str
    dynamics: Dynamics
