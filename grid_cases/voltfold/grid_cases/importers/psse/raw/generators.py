"""A RAW file's generator records, and the sources that they become."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.model import Generator
from voltfold.grid_cases.devices.unit import MOST_UNITS_ON_A_BUS, TERMINAL, Plant, PlantUnit
from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.psse.raw.branches import JUMPER_PU, two_port
from voltfold.grid_cases.importers.psse.raw.buses import Buses
from voltfold.grid_cases.importers.psse.raw.injections import mvar_per_mw
from voltfold.grid_cases.importers.psse.raw.records import Record
from voltfold.grid_cases.importers.ratings import HEADROOM
from voltfold.grid_cases.network.elements import Branch, Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads

MBASE_RANGE_MVA = 1e-6, 1e6
PLAUSIBLE_REACTANCE_PU = 0.05, 0.6  # files have 1, 1e-4 or 9999 where it was never entered


@dataclass(frozen=True)
class RawGenerator:
    """Impedances are per unit of `mbase_mva`, which is also the base of the unit's dynamic data."""

    line: int
    bus: str
    id: str
    in_service: bool  # by its status, its bus's type, and whether that bus is energised
    mbase_mva: float
    source_impedance_pu: complex  # ZSORCE
    step_up_pu: complex  # of a transformer inside the record; 0 for none
    step_up_ratio: float
    power_mva: complex  # at `source_bus`, once solved
    p_limits_mw: tuple[float, float]  # lower, upper
    q_limits_mvar: tuple[float, float]
    regulated_bus: str
    set_point_pu: float
    reactive_share: float  # RMPCT, among the buses that regulate the same one
    wind_mode: int  # WMOD: above 0 for a renewable unit

    @property
    def name(self) -> str:
        return f"{self.bus}:{self.id}"

    @property
    def source_bus(self) -> str:
        """Behind its step-up transformer, a unit has a bus of its own."""
        return self.name + TERMINAL if self.step_up_pu else self.bus


def generators_of(records: Sequence[Record], buses: Buses, base_mva: float) -> list[RawGenerator]:
    generators: dict[str, RawGenerator] = {}
    cut = [record for record in records if record.ends_before("MBASE")]
    if 0 < len(cut) < len(records):
        raise cut[0].refusal("has too few values: unlike the others, it ends before its MBASE")
    for record in records:
        unit = _generator(record, buses, base_mva)
        if (first := generators.setdefault(unit.name, unit)) is not unit:
            raise record.refusal(f"repeats unit {unit.name} of line {first.line}; change its id")
    return list(generators.values())


def _generator(record: Record, buses: Buses, base_mva: float) -> RawGenerator:
    bus, id, mbase_mva = (
        buses.named(record, "I"),
        record.id("ID"),
        record.positive("MBASE", base_mva),
    )
    if len(id) > 12 or ":" in id:
        raise record.refusal("needs an ID of at most 12 characters, without a colon")
    if not MBASE_RANGE_MVA[0] <= mbase_mva <= MBASE_RANGE_MVA[1]:
        raise record.refusal(f"has MBASE = {mbase_mva:g}, which is no machine's rating in MVA")
    power_mva, wind_mode = record.pair("PG", "QG"), record.integer("WMOD")
    q_limits_mvar = record.number("QB", -9999), record.number("QT", 9999)
    if wind_mode in (2, 3):  # limits, or the output itself, from a power factor
        mvar = power_mva.real * mvar_per_mw(record.number("WPF") or 1)
        q_limits_mvar = (-abs(mvar), abs(mvar)) if wind_mode == 2 else (mvar, mvar)
    remote, step_up_pu = str(abs(record.integer("IREG"))), record.pair("RT", "XT")
    return RawGenerator(
        line=record.line,
        bus=bus,
        id=id,
        in_service=record.is_on("STAT"),
        mbase_mva=mbase_mva,
        source_impedance_pu=complex(record.number("ZR"), record.number("ZX", 1)),
        step_up_pu=step_up_pu if abs(step_up_pu.imag) > abs(JUMPER_PU) else 0j,
        step_up_ratio=record.positive("GTAP", 1),
        power_mva=power_mva,
        p_limits_mw=(record.number("PB", -9999), record.number("PT", 9999)),
        q_limits_mvar=q_limits_mvar,
        regulated_bus=remote if remote in buses.types else bus,
        set_point_pu=record.positive("VS", 1),
        reactive_share=max(record.number("RMPCT", 100), 1e-3),
        wind_mode=wind_mode,
    )


def by_source(generators: Iterable[RawGenerator]) -> dict[str, list[RawGenerator]]:
    """Those in service, by `source_bus`."""
    groups = defaultdict(list)
    for unit in generators:
        if unit.in_service:
            groups[unit.source_bus].append(unit)
    return dict(groups)


def with_step_ups(
    grid: Grid, generators: Sequence[RawGenerator]
) -> tuple[Grid, list[RawGenerator]]:
    """The power flow has a unit's output at its bus. Adds what lies behind that, as solved."""
    branches, voltages, moved = [], [], {}
    labels = dict(grid.bus_labels)
    for unit in (each for each in generators if each.in_service and each.step_up_pu):
        impedance_pu = unit.step_up_pu * grid.base_mva / unit.mbase_mva
        inner = grid.operating_point[grid.bus_rows[unit.bus]] / unit.step_up_ratio
        current = np.conj(unit.power_mva / grid.base_mva / inner)
        voltages.append(inner + impedance_pu * current)
        power_mva = complex(voltages[-1] * np.conj(current) * grid.base_mva)
        moved[unit.name] = replace(unit, power_mva=power_mva)
        admittance_pu = two_port(impedance_pu, unit.step_up_ratio)
        branches.append(Branch(f"{unit.name}:step-up", unit.bus, unit.source_bus, admittance_pu))
        labels[unit.source_bus] = replace(labels[unit.bus], base_kv=None)
    bus_ids = (*grid.bus_ids, *(branch.to_bus for branch in branches))
    loads = grid.loads
    shunts_pu, power_pu, current_pu, impedance_pus = (
        np.pad(each, (0, len(branches)))
        for each in (grid.shunts_pu, loads.power_pu, loads.current_pu, loads.impedance_pu)
    )
    extended = replace(
        grid,
        bus_ids=bus_ids,
        bus_rows={bus: row for row, bus in enumerate(bus_ids)},
        bus_labels=labels,
        branches=(*grid.branches, *branches),
        shunts_pu=shunts_pu,
        loads=Loads(power_pu, current_pu, impedance_pus, loads.break_pu),
        operating_point=np.r_[grid.operating_point, voltages],
    )
    return extended, [moved.get(unit.name, unit) for unit in generators]


def source_of(
    units: Sequence[RawGenerator],
    devices: Sequence[Generator],
    base_mva: float,
    ratings_mva: Sequence[float] | None = None,
) -> Source:
    """The units of one `source_bus` with these devices, by default each on its MBASE."""
    bus, ratings_mva = units[0].source_bus, ratings_mva or [unit.mbase_mva for unit in units]
    if len(units) > MOST_UNITS_ON_A_BUS:
        raise refusal(f"bus {bus} has over {MOST_UNITS_ON_A_BUS} units in service; lump some.")
    if [unit.id for unit in units] == ["1"]:
        return Source(bus, ratings_mva[0] / base_mva, devices[0])
    members = {
        unit.id: PlantUnit(
            device=device,
            rating_share=min(rating_mva, MBASE_RANGE_MVA[1]),
            p_mw=unit.power_mva.real,
            q_mvar=unit.power_mva.imag,
        )
        for unit, device, rating_mva in zip(units, devices, ratings_mva, strict=True)
    }
    return Source(bus, sum(ratings_mva) / base_mva, Plant(units=members))


def assumed_sources(grid: Grid, groups: Mapping[str, list[RawGenerator]]) -> tuple[Source, ...]:
    """A droop for each unit, behind the file's source reactance where that is plausible."""
    sources = []
    for bus in sorted(groups, key=grid.bus_rows.__getitem__):
        units = groups[bus]
        ratings_mva = [assumed_rating_mva(unit) for unit in units]
        devices = list(map(_assumed_droop, units, ratings_mva))
        estimated = ratings_mva != [unit.mbase_mva for unit in units]
        source = source_of(units, devices, grid.base_mva, ratings_mva)
        nameplate_pu = sum(unit.mbase_mva for unit in units) / grid.base_mva if estimated else None
        sources.append(
            replace(source, assumed=True, rating_assumed=estimated, nameplate_pu=nameplate_pu)
        )
    return tuple(sources)


def assumed_rating_mva(unit: RawGenerator) -> float:
    """For typical parameters. MBASE is often left at 100 MVA, even for a whole region."""
    output_mva = abs(unit.power_mva)
    return unit.mbase_mva if output_mva <= HEADROOM * unit.mbase_mva else HEADROOM * output_mva


def plausible_reactance_pu(unit: RawGenerator, rating_mva: float) -> float | None:
    """Its source reactance on this rating, unless that is a placeholder."""
    x_pu = unit.source_impedance_pu.imag * rating_mva / unit.mbase_mva
    lowest, highest = PLAUSIBLE_REACTANCE_PU
    return x_pu if lowest <= x_pu <= highest else None


def _assumed_droop(unit: RawGenerator, rating_mva: float) -> Droop:
    x_pu = plausible_reactance_pu(unit, rating_mva)
    return Droop(x_pu=x_pu) if x_pu else Droop()
