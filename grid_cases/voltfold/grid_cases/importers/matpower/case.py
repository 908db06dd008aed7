"""The tables of a MATPOWER case, checked cell by cell."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.matpower.columns import (
    ISOLATED,
    PQ,
    PV,
    REF,
    Bus,
    Dc,
    Gen,
    Line,
    Storage,
    Switch,
)
from voltfold.grid_cases.importers.matpower.script import GRID_FIELDS, case_fields
from voltfold.grid_cases.importers.messages import refusal

# Fields that describe no equipment: labels, and data for optimal power flow.
NOT_EQUIPMENT = ("version", "gencost", "dclinecost", "areas", "bus_name", "gentype", "genfuel")
# Extensions whose equipment carries power, so that the AC tables alone give a wrong answer.
UNSUPPORTED_TABLES = {
    "DC or three-phase equipment": "busdc convdc branchdc dcbus dcconv dcbranch "
    "bus3p line3p xfmr3p load3p shunt3p gen3p buslink",
    "equipment outside the bus, gen and branch tables": "pst sssc svc statcom tcsc upfc load shunt",
}

Fields = dict[str, Reals | InputError]


@dataclass(frozen=True)
class Case:
    base_mva: float
    bus: Reals
    gen: Reals
    branch: Reals
    gen_buses: Indices  # (gen,) rows of `bus`
    branch_buses: Indices  # (branch, 2) rows of `bus`
    dcline: Reals
    dcline_buses: Indices  # (dcline, 2)
    switch: Reals
    switch_buses: Indices  # (switch, 2)
    storage: Reals
    storage_buses: Indices  # (storage,)
    unused_fields: tuple[str, ...]
    bus_names: list[str]  # (bus,) each may be empty


def read_case(text: str) -> Case:
    fields, bus_names = case_fields(text)
    base_mva = _field(fields, "baseMVA")
    if base_mva.size != 1 or not 0 < base_mva.item() < np.inf:
        raise refusal("mpc.baseMVA must be one positive number, such as 100.")
    bus = _table(fields, "bus", Bus)
    gen = _table(fields, "gen", Gen)
    branch = _table(fields, "branch", Line)
    _check_no_other_equipment(fields)
    _check_buses(bus)
    _check_units(gen)
    _check_branches(branch)
    dcline, switch, storage = _dc_lines(fields), _switches(fields), _storage(fields)
    known = (*GRID_FIELDS, *NOT_EQUIPMENT, "dcline", "switch", "storage")
    return Case(
        base_mva.item(),
        bus,
        gen,
        branch,
        _bus_rows(bus, "gen", gen, Gen.GEN_BUS),
        _end_rows(bus, "branch", branch),
        dcline,
        _end_rows(bus, "dcline", dcline),
        switch,
        _end_rows(bus, "switch", switch),
        storage,
        _bus_rows(bus, "storage", storage, Storage.STORAGE_BUS),
        tuple(dict.fromkeys(name.split(".")[0] for name in fields if name not in known)),
        bus_names if len(bus_names) == len(bus) else [""] * len(bus),
    )


def _check_no_other_equipment(fields: Fields) -> None:
    for kind, names in UNSUPPORTED_TABLES.items():
        for name in names.split():
            table = fields.get(name, np.zeros(0))
            if isinstance(table, InputError) or table.size:
                raise refusal(
                    f"mpc.{name} holds {kind}, which is not supported. Replace it by loads, "
                    "generators and branches in the AC tables."
                )


def _dc_lines(fields: Fields) -> Reals:
    """MATPOWER cannot run a row that lacks its set points and losses, so it is out of service."""
    given = fields.get("dcline")
    if isinstance(given, np.ndarray) and given.size and Dc.T_BUS < given.shape[1] <= max(Dc):
        return np.pad(given[:, :2], ((0, 0), (0, max(Dc) - 1)))
    table = _table(fields, "dcline", Dc)
    _require_finite("dcline", table, Dc.BR_STATUS)
    offline = table[:, Dc.BR_STATUS] <= 0
    used = Dc.PF, Dc.QF, Dc.QT, Dc.VF, Dc.VT, Dc.LOSS0, Dc.LOSS1
    _require_finite("dcline", table, *used, unless=offline)
    for column in (Dc.VF, Dc.VT):
        idle = offline | (table[:, Dc.PF] == 0)
        _require("dcline", table, column, (table[:, column] > 0) | idle, "positive")
    return table


def _switches(fields: Fields) -> Reals:
    table = _table(fields, "switch", Switch)
    for column in (Switch.STATE, Switch.STATUS):
        _require("switch", table, column, np.isin(table[:, column], (0, 1)), "0 or 1")
    return table


def _storage(fields: Fields) -> Reals:
    table = _table(fields, "storage", Storage)
    _require_finite("storage", table, Storage.STATUS)
    _require_finite("storage", table, Storage.PS, Storage.QS, unless=table[:, Storage.STATUS] <= 0)
    return table


def _field(fields: Fields, name: str) -> Reals:
    if name not in fields:
        raise refusal(
            f"there is no mpc.{name}: the file is truncated, or it is not a MATPOWER case. Send "
            "a whole case, with baseMVA and the bus, gen and branch tables."
        )
    if isinstance(value := fields[name], InputError):
        raise value
    return value


def _table(fields: Fields, name: str, columns: type[IntEnum]) -> Reals:
    width = max(columns) + 1
    table = _field(fields, name) if name in (*fields, *GRID_FIELDS) else np.zeros(0)
    if not table.size:
        if name not in ("bus", "gen"):
            return np.zeros((0, width))
        raise refusal(f"mpc.{name} is empty; a case needs at least a slack bus and its generator.")
    if table.shape[1] < width:
        raise refusal(
            f"mpc.{name} has {table.shape[1]} columns, but needs at least {width}: "
            f"{', '.join(column.name for column in columns)}."
        )
    return table


def _require(name: str, table: Reals, column: IntEnum, good: Flags, wanted: str) -> None:
    if not good.all():
        row = int(np.argmin(good))
        raise refusal(
            f"row {row + 1} of mpc.{name} has {column.name} = {table[row, column]:.12g}, "
            f"which must be {wanted}."
        )


def _require_finite(
    name: str, table: Reals, *columns: IntEnum, unless: Flags | bool = False
) -> None:
    for column in columns:
        _require(name, table, column, np.isfinite(table[:, column]) | unless, "a finite number")


def _check_buses(bus: Reals) -> None:
    numbers, kinds = bus[:, Bus.BUS_I], bus[:, Bus.BUS_TYPE]
    whole = (numbers == np.round(numbers)) & (numbers >= 0) & (numbers < 2**53)
    _require("bus", bus, Bus.BUS_I, whole, "a whole number, and not negative")
    is_first = np.isin(np.arange(len(bus)), np.unique(numbers, return_index=True)[1])
    _require("bus", bus, Bus.BUS_I, is_first, "unique: it is a duplicate of an earlier bus number")
    known = np.isin(kinds, (PQ, PV, REF, ISOLATED))
    _require("bus", bus, Bus.BUS_TYPE, known, "1 (PQ), 2 (PV), 3 (slack) or 4 (isolated)")
    used = Bus.PD, Bus.QD, Bus.GS, Bus.BS, Bus.VM, Bus.VA
    _require_finite("bus", bus, *used, unless=kinds == ISOLATED)


def _check_units(gen: Reals) -> None:
    _require_finite("gen", gen, Gen.GEN_STATUS)
    offline = gen[:, Gen.GEN_STATUS] <= 0
    _require_finite("gen", gen, Gen.PG, Gen.QG, Gen.VG, unless=offline)


def _check_branches(branch: Reals) -> None:
    status = branch[:, Line.BR_STATUS]
    _require("branch", branch, Line.BR_STATUS, np.isin(status, (0, 1)), "0 or 1")
    used = Line.BR_R, Line.BR_X, Line.BR_B, Line.TAP, Line.SHIFT
    _require_finite("branch", branch, *used, unless=status == 0)
    has_impedance = (branch[:, Line.BR_R] != 0) | (branch[:, Line.BR_X] != 0)
    wanted = "non-zero where BR_R is 0. Give this zero impedance a small value, or merge its buses"
    _require("branch", branch, Line.BR_X, has_impedance | (status == 0), wanted)


def _bus_rows(bus: Reals, name: str, table: Reals, column: IntEnum) -> Indices:
    numbers = bus[:, Bus.BUS_I]
    known = np.isin(table[:, column], numbers)
    _require(name, table, column, known, "listed in mpc.bus; that bus is unknown")
    order = np.argsort(numbers)
    return order[np.searchsorted(numbers[order], table[:, column])]


def _end_rows(bus: Reals, name: str, table: Reals) -> Indices:
    return np.stack([_bus_rows(bus, name, table, end) for end in (Line.F_BUS, Line.T_BUS)], axis=1)
