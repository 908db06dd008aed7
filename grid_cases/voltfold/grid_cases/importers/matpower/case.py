"""The tables of a MATPOWER case, checked cell by cell."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.matpower.columns import ISOLATED, PQ, PV, REF, Bus, Gen, Line
from voltfold.grid_cases.importers.matpower.script import GRID_FIELDS, case_fields
from voltfold.grid_cases.importers.messages import refusal

# Fields that describe no equipment: labels, and data for optimal power flow.
NOT_EQUIPMENT = ("version", "gencost", "dclinecost", "areas", "bus_name", "gentype", "genfuel")
# Extensions whose equipment carries power, so that the AC tables alone give a wrong answer.
UNSUPPORTED_TABLES = ("busdc", "convdc", "dcbus", "dcconv", "bus3p", "line3p", "load3p", "gen3p")


@dataclass(frozen=True)
class Case:
    base_mva: float
    bus: Reals
    gen: Reals
    branch: Reals
    gen_buses: Indices  # (gen,) rows of `bus`
    branch_buses: Indices  # (branch, 2) rows of `bus`
    dc_lines: int
    unused_fields: tuple[str, ...]


def read_case(text: str) -> Case:
    fields = case_fields(text)
    base_mva = _field(fields, "baseMVA")
    if base_mva.size != 1 or not 0 < base_mva.item() < np.inf:
        raise refusal("mpc.baseMVA must be one positive number, such as 100.")
    bus = _table(fields, "bus", Bus)
    gen = _table(fields, "gen", Gen)
    branch = _table(fields, "branch", Line)
    for name in UNSUPPORTED_TABLES:
        table = fields.get(name, np.zeros(0))
        if isinstance(table, InputError) or table.size:
            raise refusal(
                f"mpc.{name} holds DC or three-phase equipment, which is not supported. Replace "
                "it by loads and generators in the AC tables."
            )
    _check_buses(bus)
    _check_units(gen)
    _check_branches(branch)
    ends = [_bus_rows(bus, "branch", branch, end) for end in (Line.F_BUS, Line.T_BUS)]
    dc_lines = fields.get("dcline")
    known = (
        *GRID_FIELDS,
        *NOT_EQUIPMENT,
        *(["dcline"] if isinstance(dc_lines, np.ndarray) else []),
    )
    return Case(
        base_mva.item(),
        bus,
        gen,
        branch,
        _bus_rows(bus, "gen", gen, Gen.GEN_BUS),
        np.stack(ends, axis=1),
        len(dc_lines) if isinstance(dc_lines, np.ndarray) else 0,
        tuple(dict.fromkeys(name.split(".")[0] for name in fields if name not in known)),
    )


def _field(fields: dict[str, Reals | InputError], name: str) -> Reals:
    if name not in fields:
        raise refusal(
            f"there is no mpc.{name}: the file is truncated, or it is not a MATPOWER case. Send "
            "a whole case, with baseMVA and the bus, gen and branch tables."
        )
    if isinstance(value := fields[name], InputError):
        raise value
    return value


def _table(fields: dict[str, Reals | InputError], name: str, columns: type[IntEnum]) -> Reals:
    table = _field(fields, name)
    if not table.size:
        if name == "branch":
            return np.zeros((0, len(columns)))
        raise refusal(f"mpc.{name} is empty; a case needs at least a slack bus and its generator.")
    if table.shape[1] < len(columns):
        raise refusal(
            f"mpc.{name} has {table.shape[1]} columns, but needs at least {len(columns)}: "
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
