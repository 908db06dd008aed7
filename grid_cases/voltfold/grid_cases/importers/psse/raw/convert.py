"""From a RAW file to a solved grid, by PSS/E's own conventions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.importers.messages import about, about_branches, refusal
from voltfold.grid_cases.importers.options import FREQUENCY_RULE, is_frequency
from voltfold.grid_cases.importers.psse.raw.branches import branches_of
from voltfold.grid_cases.importers.psse.raw.buses import (
    DISCONNECTED,
    GENERATOR,
    LOAD,
    SWING,
    Buses,
    loads_of,
    shunts_of,
)
from voltfold.grid_cases.importers.psse.raw.generators import (
    RawGenerator,
    assumed_sources,
    by_source,
    generators_of,
    with_step_ups,
)
from voltfold.grid_cases.importers.psse.raw.injections import Injection, injections_of
from voltfold.grid_cases.importers.psse.raw.operating_point import Supply, solved
from voltfold.grid_cases.importers.psse.raw.sections import RawFile, read_sections
from voltfold.grid_cases.importers.validation import about_assumed, check_solution
from voltfold.grid_cases.limit import MAX_BUSES, Limit
from voltfold.grid_cases.network.elements import Branch, DcLine
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import connected
from voltfold.grid_cases.network.power_balance import generation_pu

PSSE_FREQUENCY_HZ = 60.0
# A record that ends before this value was not written by a program.
LAST_NEEDED = {
    "bus": "VA",
    "load": "YQ",
    "generator": "STAT",
    "branch": "STAT",
    "transformer": "STAT",
}


@dataclass(frozen=True)
class RawCase:
    grid: Grid  # solved, with the power flow's loads and assumed devices
    generators: tuple[RawGenerator, ...]  # every record, in the file's order


def read_raw(
    text: str, name: str, frequency_hz: float | None = None, most_buses: Limit = MAX_BUSES
) -> RawCase:
    file = read_sections(text, most_buses)
    base_mva, report = file.header.positive("SBASE", 100), _about_short_records(file)
    buses = Buses.of(file)
    generators = generators_of(file.records["generator"], buses, base_mva)
    branches = branches_of(file, buses, base_mva, report)
    swings = _swing_buses(buses, generators, report)
    rows = _energised(buses, branches, swings)
    kept = tuple(b for b in branches if b.from_bus in rows and b.to_bus in rows)
    dropped = (b.id for b in branches if b.from_bus not in rows or b.to_bus not in rows)
    report += about(
        "Buses dropped as disconnected or cut off from every swing bus",
        (bus for bus in buses.types if bus not in rows),
    )
    report += about_branches(kept, dropped, ())
    stated_hz = _frequency_hz(file, frequency_hz, report)
    network = Grid(
        name=name,
        base_mva=base_mva,
        frequency_hz=stated_hz or PSSE_FREQUENCY_HZ,
        bus_ids=tuple(rows),
        bus_rows=rows,
        branches=kept,
        shunts_pu=shunts_of(file, buses, rows, base_mva),
        loads=loads_of(file, buses, rows, base_mva),
        sources=(),
        slacks=(),
        operating_point=np.array([buses.voltages[bus] for bus in rows]),
        frequency_assumed=stated_hz is None,
        bus_labels={bus: buses.labels[bus] for bus in rows},
    )
    generators = _connected_units(generators, buses, network, report)
    injections = _reached(injections_of(file, buses), rows, report)
    running = [unit for unit in generators if unit.in_service]
    supplies = [_supply(unit, buses, network) for unit in running]
    supplies += [each for injection in injections for each in _converters(injection, network)]
    v, power_pu, loads = solved(network, supplies, np.array([rows[bus] for bus in swings]), report)
    grid = network.changed(operating_point=v, loads=loads, swing_buses=tuple(swings))
    grid = _with_injections(grid, injections, -power_pu[len(running) :], report)
    outputs_mva = iter((power_pu * base_mva).tolist())
    return _with_sources(
        grid,
        [replace(g, power_mva=next(outputs_mva)) if g.in_service else g for g in generators],
        report,
    )


def _with_sources(grid: Grid, generators: list[RawGenerator], report: list[str]) -> RawCase:
    grid, generators = with_step_ups(grid, generators)
    check_solution(grid)
    report += about(
        "Units behind a step-up transformer in their record, each on a bus of its own",
        (unit.source_bus for unit in generators if unit.in_service and unit.step_up_pu),
    )
    sources = assumed_sources(grid, by_source(generators))
    grid = grid.changed(sources=sources, report=(*report, *about_assumed(sources)))
    return RawCase(grid, tuple(generators))


def _connected_units(
    generators: list[RawGenerator], buses: Buses, grid: Grid, report: list[str]
) -> list[RawGenerator]:
    """PSS/E leaves out the units of a load bus. Other programs run them, as their voltages show."""
    stored_mva = generation_pu(grid.admittance, grid.loads, grid.operating_point) * grid.base_mva
    stated_mva: dict[str, complex] = defaultdict(complex)
    for unit in generators:
        stated_mva[unit.bus] += unit.in_service * unit.power_mva
    running = {
        bus
        for bus, mva in stated_mva.items()
        if bus in grid.bus_rows
        if buses.types[bus] != LOAD or abs(stored_mva[grid.bus_rows[bus]] - mva) < 0.2 * abs(mva)
    }
    generators = [g if g.bus in running else replace(g, in_service=False) for g in generators]
    report += about(
        "Units left out, as their status is 0 or their bus is not an energised one of type 2 or 3",
        (unit.name for unit in generators if not unit.in_service),
    )
    return generators


def _about_short_records(file: RawFile) -> list[str]:
    return about(
        "Lines whose record ends early, and takes PSS/E's defaults for the rest",
        (
            r.line
            for kind, name in LAST_NEEDED.items()
            for r in file.records[kind]
            if r.ends_before(name)
        ),
    )


def _frequency_hz(file: RawFile, given_hz: float | None, report: list[str]) -> float | None:
    own_hz = file.header.number("BASFRQ")
    if given_hz is not None:
        if own_hz and own_hz != given_hz:
            report.append(f"The file states {own_hz:g} Hz; frequency_hz replaces that.")
        return float(given_hz)
    if not own_hz:
        report.append(f"The file states no frequency; {PSSE_FREQUENCY_HZ:g} Hz is assumed.")
    elif not is_frequency(own_hz):
        raise file.header.refusal(f"has BASFRQ = {own_hz:g}, which {FREQUENCY_RULE}")
    return own_hz or None


def _swing_buses(buses: Buses, generators: Sequence[RawGenerator], report: list[str]) -> list[str]:
    """They balance the power flow. In a transient their units are like any other."""
    running = [u for u in generators if u.in_service and buses.types[u.bus] in (GENERATOR, SWING)]
    if not running:
        raise refusal(
            "the case has no generator in service. Give one status 1, and its bus type 3 (swing)."
        )
    generating = {unit.bus for unit in running}
    report += about(
        "Generator or swing buses with no unit in service, taken as load buses",
        (
            b
            for b, kind in buses.types.items()
            if kind in (GENERATOR, SWING) and b not in generating
        ),
    )
    if swings := [bus for bus, kind in buses.types.items() if kind == SWING and bus in generating]:
        return swings
    largest = max(running, key=lambda unit: unit.power_mva.real).bus
    report.append(f"Bus {largest}, with the largest output, stands in as the swing bus.")
    return [largest]


def _energised(buses: Buses, branches: Sequence[Branch], swings: list[str]) -> dict[str, int]:
    """The row of each bus that closed branches connect to a swing bus."""
    usable = (bus for bus, kind in buses.types.items() if kind != DISCONNECTED)
    places = {bus: place for place, bus in enumerate(usable)}
    ends = [
        (places.get(b.from_bus, -1), places.get(b.to_bus, -1)) for b in branches if b.in_service
    ]
    links = np.array(ends, dtype=np.int64).reshape(-1, 2)
    islands = connected(len(places), links[(links >= 0).all(axis=1)])
    live = np.isin(islands, islands[[places[bus] for bus in swings]])
    return {bus: row for row, bus in enumerate(bus for bus in places if live[places[bus]])}


def _reached(
    injections: list[Injection], rows: dict[str, int], report: list[str]
) -> list[Injection]:
    def is_reached(injection: Injection) -> bool:
        return all(end.bus in rows for end in injection.terminals)

    report += about(
        "Equipment dropped because a terminal is not energised",
        (f"{each.kind} {each.name}" for each in injections if not is_reached(each)),
    )
    return list(filter(is_reached, injections))


def _supply(unit: RawGenerator, buses: Buses, grid: Grid) -> Supply:
    rows, base_mva = grid.bus_rows, grid.base_mva
    remote = unit.regulated_bus in rows and buses.types[unit.regulated_bus] != SWING
    regulated_row = rows[unit.regulated_bus if remote else unit.bus]
    q_min_pu, q_max_pu = sorted(mvar / base_mva for mvar in unit.q_limits_mvar)
    return Supply(
        row=rows[unit.bus],
        scheduled_pu=unit.power_mva / base_mva,
        rating_pu=unit.mbase_mva / base_mva,
        q_min_pu=q_min_pu,
        q_max_pu=q_max_pu,
        regulated_row=-1 if buses.types[unit.bus] == LOAD else regulated_row,
        set_point_pu=unit.set_point_pu,
        reactive_share=unit.reactive_share,
    )


def _converters(injection: Injection, grid: Grid) -> list[Supply]:
    return [
        Supply(
            row=grid.bus_rows[end.bus],
            scheduled_pu=complex(-end.drawn_mva / grid.base_mva),
            rating_pu=max(abs(end.drawn_mva), 1) / grid.base_mva,
            q_min_pu=min(end.q_limits_mvar) / grid.base_mva,
            q_max_pu=max(end.q_limits_mvar) / grid.base_mva,
            regulated_row=grid.bus_rows[end.bus] if end.set_point_pu else -1,
            set_point_pu=end.set_point_pu or 1.0,
            is_converter=True,
            is_scheduled=end.is_scheduled,
            is_line_commutated=injection.kind.endswith("terminal DC"),
        )
        for end in injection.terminals
    ]


def _with_injections(
    grid: Grid, injections: Sequence[Injection], drawn_pu: Complexes, report: list[str]
) -> Grid:
    """`drawn_pu` is at each of their terminals in turn."""
    power_pu, each_pu = grid.loads.power_pu.copy(), iter(drawn_pu.tolist())
    dc_lines, named = [], []
    for injection in injections:
        ends, own_pu = zip(*((end.bus, next(each_pu)) for end in injection.terminals), strict=True)
        np.add.at(power_pu, [grid.bus_rows[bus] for bus in ends], own_pu)
        if injection.is_dc_line:
            dc_lines.append(DcLine(f"{injection.kind} {injection.name}", ends, own_pu))
        powers = " and ".join(
            f"{pu.real * grid.base_mva:z.1f} MW, {pu.imag * grid.base_mva:z.1f} Mvar at bus {bus}"
            for bus, pu in zip(ends, own_pu, strict=True)
        )
        named.append((injection.kind, f"{injection.name} ({powers})"))
    for kind in dict(named):
        own = [text for each, text in named if each == kind]
        subject = f"Without dynamics, and held as a load that draws what it did when solved: {kind}"
        report += about(subject, own, most=20)
    return grid.changed(loads=replace(grid.loads, power_pu=power_pu), dc_lines=tuple(dc_lines))
