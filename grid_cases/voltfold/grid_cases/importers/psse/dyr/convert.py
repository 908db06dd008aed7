"""Puts a DYR file's models on a RAW file's units, and reports all that is not as the file says."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from voltfold.grid_cases.devices.catalogue import GENERATOR
from voltfold.grid_cases.devices.machine import Machine
from voltfold.grid_cases.devices.machines.wound_rotor import WoundRotor
from voltfold.grid_cases.devices.model import LONGEST_S, SHORTEST_S
from voltfold.grid_cases.devices.unit import part_name
from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.importers.psse.dyr import other_models as other
from voltfold.grid_cases.importers.psse.dyr.assembly import GENERIC_CONTROLS, Assembly, assemble
from voltfold.grid_cases.importers.psse.dyr.models import moved_into_range, second_unit, standard_of
from voltfold.grid_cases.importers.psse.dyr.records import Record, read_records, refusal
from voltfold.grid_cases.importers.psse.raw.convert import RawCase
from voltfold.grid_cases.importers.psse.raw.generators import RawGenerator, by_source, source_of
from voltfold.grid_cases.importers.psse.raw.sections import is_raw
from voltfold.grid_cases.importers.ratings import about_ratings
from voltfold.grid_cases.importers.validation import about_assumed
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.text import quotable
from voltfold.grid_cases.wording import some_of

MOST_MODELS_LISTED = 500
MOST_LIMITS_LISTED = 20
SAME_REACTANCE = 0.01  # as a share


def with_dyr(case: RawCase, text: str) -> Grid:
    if is_raw(text):
        raise refusal("this is a RAW file. Send it as file, and the DYR file as dyr.")
    records, stray = read_records(text)
    if not records:
        raise refusal("the file holds no record. One looks like: 101 'GENCLS' 1 4.0 0.0 /")
    by_unit, grid = _by_unit(records, case.generators), case.grid
    running = {raw.name: by_unit[raw.name] for raw in case.generators if raw.in_service}
    seconds = {
        second: record
        for own in running.values()
        for record in own
        if standard_of(record) and (second := second_unit(record)) in running
    }
    units = {
        raw.name: assemble(raw, running[raw.name], raw.name in seconds)
        for raw in case.generators
        if raw.in_service
    }
    groups = by_source(case.generators)
    sources = tuple(
        _source([units[raw.name] for raw in groups[each.bus]], grid) for each in grid.sources
    )
    if any(isinstance(unit.generator, Machine) for unit in units.values()):
        grid.require_frequency("machines, whose swings depend on it")
    stated, outdated = grid.changed(sources=sources), about_assumed(grid.sources)
    report = (
        *(line for line in grid.report if line not in outdated),
        *_about_models(records, units),
        *about(
            "Units with no machine or inverter record, which get a generic model, assumed",
            (name for name, own in running.items() if not any(map(_is_generator, own))),
        ),
        *about(
            "Units out of service, whose DYR records are not used",
            (name for name, own in by_unit.items() if own and name not in running),
        ),
        *about(
            "Second units of a cross-compound turbine, which get a generic governor, assumed",
            (f"{name} (line {record.line})" for name, record in seconds.items()),
        ),
        *_about_units(list(units.values())),
        *about("Lines of the DYR file with text that is no record, and is passed over", stray),
        *about_ratings(sources),
        *_about_limits(stated, units),
    )
    return stated.changed(report=report)


def _by_unit(records: Iterable[Record], known: Sequence[RawGenerator]) -> dict[str, list[Record]]:
    by_unit: dict[str, list[Record]] = {raw.name: [] for raw in known}
    for record in records:
        standard = standard_of(record)
        if record.unit not in by_unit and standard:
            ids = some_of(raw.id for raw in known if raw.bus == record.bus)
            there = f"The units at bus {record.bus} are {ids}" if ids else "That bus has none"
            raise record.refusal(
                f"is for a unit that does not exist in the RAW file. {there}. Correct the bus"
                " number or the id, or delete the record"
            )
        if record.unit in by_unit and (standard or other.kind_of(record) != other.NOT_OF_A_UNIT):
            by_unit[record.unit].append(record)
    return by_unit


def _is_generator(record: Record) -> bool:
    if standard := standard_of(record):
        return standard.role == GENERATOR
    return other.kind_of(record) in other.GENERATORS


def _source(units: Sequence[Assembly], grid: Grid) -> Source:
    for unit in units:
        if len(units) > 1 and not unit.generator.impedance_pu:
            raise unit.stated[GENERATOR].refusal(
                f"shares its bus, so it needs a source reactance above 0; set ZX in line"
                f" {unit.raw.line} of the RAW file"
            )
    raws, ratings_mva = [unit.raw for unit in units], [unit.rating_mva for unit in units]
    source = source_of(raws, [unit.generator for unit in units], grid.base_mva, ratings_mva)
    parts = tuple(part_name(unit.raw.id, role) for unit in units for role in sorted(unit.assumed))
    estimated = ratings_mva != [raw.mbase_mva for raw in raws]
    return replace(source, assumed=bool(parts), assumed_parts=parts, rating_assumed=estimated)


def _about_models(records: Iterable[Record], units: dict[str, Assembly]) -> list[str]:
    read, lacking = defaultdict[str, int](int), defaultdict[str, list[Record]](list)
    for record in records:
        if standard_of(record):
            read[record.model] += 1
        else:
            lacking[record.model].append(record)
    counts = ", ".join(f"{name} ({count})" for name, count in sorted(read.items()))
    lines = [f"Standard models in the DYR file: {counts or 'none'}."]
    for own in list(lacking.values())[:MOST_MODELS_LISTED]:
        kind, affected = other.kind_of(own[0]), [r.unit for r in own if r.unit in units]
        if kind == other.NOT_OF_A_UNIT or not affected:
            outcome = "It is not simulated"
        elif kind and kind in (*other.GENERATORS, *GENERIC_CONTROLS):
            part = kind.replace("_", " ")
            outcome = f"A generic {part} stands in, assumed, at unit {some_of(affected)}"
        elif kind:
            outcome = f"Without this {kind}, unit {some_of(affected)} is marked assumed"
        else:
            outcome = (
                f"Its purpose is unknown, so unit {some_of(affected)} is marked assumed, and gets a"
                " generic exciter and governor where it has none"
            )
        origin = "is user-written" if own[0].connection else "is not among Voltfold's models"
        lines.append(
            quotable(f"{own[0].name} ({len(own)}), from line {own[0].line}, {origin}. {outcome}.")
        )
    return lines + about("Further models that Voltfold lacks", list(lacking)[MOST_MODELS_LISTED:])


def _about_units(units: Sequence[Assembly]) -> list[str]:
    def listed(records: Iterable[Record]) -> list[str]:
        return [f"{each.model} of {each.unit} (line {each.line})" for each in records]

    return [
        *about(
            "Records that a later one for the same part of the unit replaces",
            listed(record for unit in units for record in unit.replaced),
        ),
        *about(
            "Controls that are left out, as their unit has nothing for them to act on",
            listed(record for unit in units for record in unit.idle),
        ),
        *about(
            "Controls that read their own terminal in place of a remote signal, and so are assumed",
            listed(record for unit in units for record in unit.remote),
        ),
        *about(
            f"Records with a time constant that is taken as {SHORTEST_S:g} s or {LONGEST_S:g} s,"
            " the nearest that can be simulated",
            listed(r for unit in units for r in unit.stated.values() if moved_into_range(r)),
        ),
        *about(
            "Machines whose X'' in the DYR file, which is used, is not their ZX in the RAW file",
            (unit.raw.name for unit in units if _has_other_reactance(unit)),
        ),
        *about(
            "Machines that are simulated as stated, though they break X >= X' >= X'' > Xl",
            listed(
                unit.stated[GENERATOR]
                for unit in units
                if isinstance(unit.generator, WoundRotor)
                and not unit.generator.has_ordered_reactances
            ),
        ),
    ]


def _has_other_reactance(unit: Assembly) -> bool:
    own_pu, raw_pu = unit.generator.impedance_pu.imag, unit.raw.source_impedance_pu.imag
    is_stated_machine = GENERATOR in unit.stated and isinstance(unit.generator, Machine)
    return is_stated_machine and abs(own_pu - raw_pu) > SAME_REACTANCE * own_pu


def _about_limits(grid: Grid, units: dict[str, Assembly]) -> list[str]:
    found = [
        (record, each)
        for each in grid.units.beyond_limits()
        if (record := units[each.unit.name].stated.get(each.role))
    ]
    found.sort(key=lambda pair: pair[0].line)
    lines = [
        quotable(
            f"DYR {record} starts outside its limits: {each.signal} is {each.value:.4g} pu at this"
            f" operating point, {'above' if each.value > each.limit else 'below'} the limit of"
            f" {each.limit:.4g}. The limit is moved there; check the record and the unit's"
            " dispatch."
        )
        for record, each in found[:MOST_LIMITS_LISTED]
    ]
    rest = (f"{at.unit} (line {at.line}, {each.signal})" for at, each in found[len(lines) :])
    return lines + about("Further units that start outside their limits", rest, most=50)
