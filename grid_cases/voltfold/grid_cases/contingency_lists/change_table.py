"""MATPOWER's change table, `chgtab`. Its rows with the same label are one contingency."""

from collections.abc import Iterator
from typing import NamedTuple

from voltfold.grid_cases.contingency_lists.entries import (
    Action,
    ContingencyList,
    Entry,
    at_power_factor,
    change_load,
    refusal,
    switch_branch,
    trip_unit,
    unsupported,
)
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.matpower.columns import INDEX_FUNCTIONS, Bus, Gen, Line
from voltfold.grid_cases.importers.matpower.tokens import Token, plain_cells, statements
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event

_TABLES = "TBUS TGEN TBRCH TAREABUS TAREAGEN TAREABRCH TLOAD TAREALOAD TGENCOST TAREAGENCOST"
_LOADS = "LOAD_ALL_PQ LOAD_FIX_PQ LOAD_DIS_PQ LOAD_ALL_P LOAD_FIX_P LOAD_DIS_P"
CT = {
    f"CT_{name}": number
    for names in (_TABLES, "REP REL ADD", _LOADS)
    for number, name in enumerate(names.split(), start=1)
} | {"CT_MODCOST_F": -1, "CT_MODCOST_X": -2}
_CONSTANTS = CT | {name: k for names in INDEX_FUNCTIONS.values() for name, k in names.items()}
_ONLY_DEFINING = "function", "define_constants", "end", "return", "["


class _Change(NamedTuple):
    label: float
    probability: float
    table: float
    row: float
    column: float
    how: float
    value: float

    def applied(self, old: float) -> float:
        return {CT["CT_REL"]: old * self.value, CT["CT_ADD"]: old + self.value}.get(
            int(self.how), self.value
        )


def read_change_table(text: str) -> ContingencyList:
    entries: dict[float, Entry] = {}
    for line, cells in _rows(_table(text)):
        if len(cells) != len(_Change._fields):
            raise refusal(f"line {line}: a change table has 7 columns, and this row {len(cells)}.")
        change = _Change(*cells)
        entry = entries.setdefault(
            change.label, Entry(f"Contingency {change.label:.15g}", line, [])
        )
        entry.actions.append(_action(change))
    return ContingencyList(list(entries.values()), [])


def _table(text: str) -> list[Token]:
    """What stands between its brackets."""
    try:
        found = [each for each in statements(text) if each[0].text not in _ONLY_DEFINING]
    except InputError as error:
        raise refusal(error.problem) from None
    for k, each in enumerate(found):
        if k or [token.text for token in (*each[1:3], each[-1])] != ["=", "[", "]"]:
            raise refusal(
                f"line {each[0].line}: only a file with one table, as `chgtab = [...];`, is read."
            )
    return found[0][3:-1] if found else []


def _rows(tokens: list[Token]) -> Iterator[tuple[int, list[float]]]:
    cells, sign = list[float](), 1
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        if token.kind == "row":
            cells += map(float, plain_cells(token))
        elif token.kind == "number" or token.text in _CONSTANTS:
            cells.append(sign * float(_CONSTANTS.get(token.text, token.text)))
        elif token.text not in (";", ",", "-"):
            raise refusal(
                f"line {token.line}: `{token.text}` is no number and no MATPOWER constant."
            )
        sign = -1 if token.text == "-" else 1
        if cells and (token.text == ";" or following is None):
            yield token.line, cells
            cells = []


def _action(change: _Change) -> Action:
    table, row, column = change.table, change.row, change.column
    if not (1 <= row < 1e9 and row % 1 == 0 and change.how in (1, 2, 3)):
        return unsupported("Only a change of one row by CT_REP, CT_REL or CT_ADD is read.")
    if table == CT["CT_TBRCH"] and column == Line.BR_STATUS + 1 and change.how != CT["CT_ADD"]:
        return switch_branch(str(int(row)), close=change.applied(1) > 0)
    if table == CT["CT_TGEN"] and column == Gen.GEN_STATUS + 1 and change.applied(1) <= 0:
        return lambda grid: trip_unit(_bus_in(grid, "gen", row), "1")(grid)
    is_load = table == CT["CT_TLOAD"] and abs(column) in (1, 2, 4, 5)  # not only dispatchable ones
    if is_load or (table == CT["CT_TBUS"] and column in (Bus.PD + 1, Bus.QD + 1)):
        return lambda grid: _load_events(grid, change)
    name = next((name for name, number in CT.items() if number == table), f"{table:g}")
    return unsupported(f"There is no event for this change of column {column:g} in table {name}.")


def _load_events(grid: Grid, change: _Change) -> list[Event]:
    def changed(mva: complex) -> complex:
        if change.table == CT["CT_TBUS"] and change.column == Bus.QD + 1:
            return complex(mva.real, change.applied(mva.imag))
        if change.table == CT["CT_TLOAD"] and abs(change.column) <= CT["CT_LOAD_FIX_PQ"]:
            return at_power_factor(mva, change.applied(mva.real))
        return complex(change.applied(mva.real), mva.imag)

    return change_load(_bus_in(grid, "bus", change.row), changed)(grid)


def _bus_in(grid: Grid, table: str, row: float) -> str:
    if table not in grid.table_rows:
        raise refusal(f"The rows of mpc.{table} are not known. Import the MATPOWER case again.")
    if not (bus := "".join(grid.table_rows[table][int(row) - 1 : int(row)])):
        raise refusal(f"Row {row:g} of mpc.{table} is nothing that is in service in the grid.")
    return bus
