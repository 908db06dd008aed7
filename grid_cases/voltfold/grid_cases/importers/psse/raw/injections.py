"""Equipment that a grid holds as fixed injections: DC lines, FACTS and the like."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from voltfold.grid_cases.importers.psse.raw.buses import Buses
from voltfold.grid_cases.importers.psse.raw.records import Record
from voltfold.grid_cases.importers.psse.raw.sections import RawFile

MOTOR_POWER_FACTOR = 0.9


@dataclass(frozen=True)
class Terminal:
    bus: str
    drawn_mva: complex  # by the set points, until it is solved
    set_point_pu: float | None = None  # if it regulates its bus's voltage
    q_limits_mvar: tuple[float, float] = (0.0, 0.0)  # of what it then supplies
    is_scheduled: bool = True  # its record says what active power it draws


@dataclass(frozen=True)
class Injection:
    kind: str
    name: str
    terminals: tuple[Terminal, ...]

    @property
    def is_dc_line(self) -> bool:
        return self.kind in ("two-terminal DC", "VSC DC")


def injections_of(file: RawFile, buses: Buses) -> list[Injection]:
    """Those in service."""
    readers = {
        "two-terminal DC": _two_terminal,
        "VSC DC": _vsc,
        "multi-terminal DC": _multi_terminal,
        "FACTS": _facts,
        "GNE": _gne,
        "induction machine": _induction_machine,
    }
    return [
        Injection(kind, _name(record), terminals)
        for kind, read in readers.items()
        for record in file.records[kind]
        if (terminals := tuple(read(record, buses)))
    ]


def _name(record: Record) -> str:
    return " ".join(record.text("NAME").split()) or f"{record.text('I')}:{record.id('ID')}"


def _two_terminal(record: Record, buses: Buses) -> Iterator[Terminal]:
    """SETVL is the power at the rectifier, or at the inverter if negative, or else the current."""
    mode, demand = record.code("MDC", (0, 1, 2), default=0), record.number("SETVL")
    if not mode or not demand:
        return
    line_ohm, compounding_ohm = record.number("RDC"), record.number("RCOMP")
    scheduled_kv = record.positive(
        "VSCHD", 0
    )  # the inverter's voltage plus RCOMP times the current
    if mode == 2:
        current_ka = abs(demand) / 1000
    else:
        beyond_ohm = (line_ohm if demand > 0 else 0) - compounding_ohm
        current_ka = _current_ka(record, abs(demand), scheduled_kv, beyond_ohm)
    inverter_kv = scheduled_kv - compounding_ohm * current_ka
    rectifier, inverter = record.more
    yield _bridge(rectifier, buses, inverter_kv + line_ohm * current_ka, current_ka)
    yield _bridge(inverter, buses, inverter_kv, -current_ka)


def _current_ka(record: Record, power_mw: float, held_kv: float, resistance_ohm: float) -> float:
    """Solves P = (V + R I) I."""
    discriminant = held_kv**2 + 4 * resistance_ohm * power_mw
    if discriminant < 0:
        raise record.refusal(f"cannot carry {abs(power_mw):g} MW at {held_kv:g} kV; check its RDC")
    return 2 * power_mw / (held_kv + math.sqrt(discriminant))


def _bridge(converter: Record, buses: Buses, dc_kv: float, current_ka: float) -> Terminal:
    """A line-commutated converter at its least angle. A rectifier's current is positive."""
    bridges = converter.number("NB")
    commutation_kv = 3 / math.pi * bridges * converter.number("XC") * abs(current_ka)
    resistive_kv = 2 * bridges * converter.number("RC") * current_ka
    ac_side_kv = dc_kv + resistive_kv
    angle_rad = math.radians(min(abs(converter.number("ANMN")), 60))
    no_load_kv = (ac_side_kv + commutation_kv) / math.cos(angle_rad)
    mvar = abs(current_ka) * math.sqrt(max(no_load_kv**2 - ac_side_kv**2, 0))
    return Terminal(buses.named(converter, "IBUS"), complex(ac_side_kv * current_ka, mvar))


def _vsc(record: Record, buses: Buses) -> Iterator[Terminal]:
    """One converter holds the DC voltage, and the other feeds DCSET into its AC bus."""
    types = [converter.code("TYPE", (0, 1, 2)) for converter in record.more]
    if not record.is_on("MDC") or 0 in types:
        return
    if types[0] == types[1]:
        raise record.refusal("needs one converter of TYPE 1 (kV) and one of TYPE 2 (MW)")
    holding, feeding = record.more if types[0] == 1 else record.more[::-1]
    held_kv, fed_mw = holding.positive("DCSET", 0), feeding.number("DCSET")
    current_ka = fed_mw / held_kv
    for _ in range(3):  # the losses are small, so this settles at once
        dc_mw = fed_mw + _loss_mw(feeding, current_ka)
        current_ka = _current_ka(record, dc_mw, held_kv, -record.number("RDC"))
    for converter in record.more:
        drawn_mw = held_kv * current_ka + _loss_mw(holding, current_ka)
        drawn_mw = drawn_mw if converter is holding else -fed_mw
        bus, setting = buses.named(converter, "IBUS"), converter.number("ACSET") or 1
        if converter.integer("MODE", 1) == 1:
            limits_mvar = converter.number("MINQ", -9999), converter.number("MAXQ", 9999)
            yield Terminal(bus, drawn_mw, abs(setting), limits_mvar)
        else:
            yield Terminal(bus, drawn_mw * complex(1, mvar_per_mw(setting)))


def mvar_per_mw(power_factor: float) -> float:
    """A negative power factor means that they have opposite signs."""
    return math.sqrt(max(1 - power_factor**2, 0)) / power_factor


def _loss_mw(converter: Record, current_ka: float) -> float:
    loss_kw = converter.number("ALOSS") + converter.number("BLOSS") * 1000 * abs(current_ka)
    return max(loss_kw, converter.number("MINLOSS")) / 1000


def _multi_terminal(record: Record, buses: Buses) -> Iterator[Terminal]:
    """The converter at VCONV holds the voltage and takes the balance. Line losses are neglected."""
    if not (mode := record.code("MDC", (0, 1, 2), default=0)):
        return
    holding = [each for each in record.more if each.integer("IBUS") == record.integer("VCONV")]
    if not holding:
        raise record.refusal("has no converter at its voltage-controlling bus VCONV")
    held_kv = abs(holding[0].number("SETVL")) or 1
    others = [each for each in record.more if each is not holding[0]]
    currents_ka = [each.number("SETVL") / (held_kv if mode == 1 else 1000) for each in others]
    for converter, current_ka in zip(others, currents_ka, strict=True):
        yield _bridge(converter, buses, held_kv, current_ka)
    yield replace(_bridge(holding[0], buses, held_kv, -sum(currents_ka)), is_scheduled=False)


def _facts(record: Record, buses: Buses) -> Iterator[Terminal]:
    """A shunt element holds the sending bus's voltage, and a series element delivers PDES, QDES."""
    if not record.integer("MODE", 1):
        return
    delivered_mva = record.pair("PDES", "QDES") if record.integer("J") else 0j
    most_mvar = abs(record.number("SHMX", 9999))
    set_point_pu = record.positive("VSET", 1) if most_mvar else None
    drawn_mva = delivered_mva.real if most_mvar else delivered_mva
    yield Terminal(buses.named(record, "I"), drawn_mva, set_point_pu, (-most_mvar, most_mvar))
    if record.integer("J"):
        yield Terminal(buses.named(record, "J"), -delivered_mva)


def _gne(record: Record, buses: Buses) -> Iterator[Terminal]:
    """Its model is in a file of the user's, so only a solved state tells what it draws."""
    if record.more[0].values[:1] != ["0"]:
        ends = record.values[3 : 3 + record.integer("NTERM")]
        yield from (Terminal(bus, 0j, is_scheduled=False) for bus in ends if bus in buses.types)


def _induction_machine(record: Record, buses: Buses) -> Iterator[Terminal]:
    if record.is_on("STAT"):
        drawn_mw = record.number("PSET")
        yield Terminal(
            buses.named(record, "I"),
            complex(drawn_mw, abs(drawn_mw) * mvar_per_mw(MOTOR_POWER_FACTOR)),
        )
