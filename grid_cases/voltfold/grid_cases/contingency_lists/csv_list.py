"""A contingency list as a spreadsheet saves it, with a row for each element."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from voltfold.grid_cases.contingency_lists.entries import (
    Action,
    ContingencyList,
    Entry,
    change_load,
    disconnect_bus,
    refusal,
    switch_between,
    switch_branch,
    trip_unit,
    unsupported,
)
from voltfold.grid_cases.wording import some_of

SEPARATORS, MAX_TITLE_ROWS = ",;\t|", 100
# Without case, spaces and punctuation. Of several columns for one role, the first here counts.
_TITLES = {
    "name": "contingency contingencyname contingencyid contingencylabel label ctg name",
    "type": "type elementtype equipmenttype objecttype kind",
    "action": "action",
    "branch": "branch branchid line lineid",
    "from": "frombus frombusnumber frombusid from fbus frombusname",
    "to": "tobus tobusnumber tobusid to tbus tobusname",
    "third": "thirdbus lastbus lastbusnumber",
    "circuit": "circuit circuitid ckt cktid",
    "bus": "bus busnumber busid busname",
    "unit": "unit unitid machine machineid generator generatorid gen genid",
    "id": "element elementid id",
}
_KINDS = {
    "branch": "branch line transformer trafo trafo3w xfmr cable tripbranch closebranch",
    "unit": "unit generator gen machine source tripsource",
    "bus": "bus",
    "load": "load",
}
_OPENS = "", "open", "trip", "out", "outage", "disconnect", "remove", "off"

Row = tuple[int, list[str]]  # its line, and its cells


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def read_csv_list(text: str) -> ContingencyList:
    """Rows with the same name are one contingency. A row without one continues the row above."""
    titles, columns, rows = _table(text)
    if "name" not in columns and "id" in columns and "branch" in columns:
        columns["name"] = columns.pop("id")
    entries, name = dict[str, Entry](), ""
    for line, cells in rows:
        if cells == titles or next(filter(None, cells)).startswith("#"):
            continue
        if any(cells[len(titles) :]):
            raise refusal(f"line {line} has more cells than the header. Is a separator not quoted?")
        row = {role: cells[k] for role, k in columns.items() if k < len(cells) and cells[k]}
        name = row.pop("name", name if "name" in columns else "")
        shown = name or " ".join(f"{titles[columns[role]]} {cell}" for role, cell in row.items())
        entry = entries.setdefault(name or f"\0{line}", Entry(shown or f"Line {line}", line, []))
        if row:
            entry.actions.append(_action(row))
    unused = [title for k, title in enumerate(titles) if title and k not in columns.values()]
    remarks = [f"These columns of the list were not used: {some_of(unused, 20)}."] * bool(unused)
    return ContingencyList(list(entries.values()), remarks)


def _table(text: str) -> tuple[list[str], dict[str, int], Iterator[Row]]:
    """The separator is the one under which a header shows best; what is above that is a title."""
    tables = []
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        for _, cells in islice(rows, MAX_TITLE_ROWS):
            plain = [_plain(cell) for cell in cells]
            named = {
                role: [t for t in titles.split() if t in plain] for role, titles in _TITLES.items()
            }
            columns = {role: plain.index(own[0]) for role, own in named.items() if own}
            roles = columns.keys()
            is_list = roles & {"branch", "unit"} or roles >= {"from", "to"}
            if is_list or ("type" in roles and roles & {"id", "bus"}):
                tables.append((cells, columns, rows))
                break
    if not tables:
        raise refusal(
            "is no PSS/E .con file and no MATPOWER change table. As CSV it needs a header with"
            " `branch`, or `from_bus` and `to_bus`, or `type` and `bus`. It starts with"
            f" {text.lstrip()[:80].partition(chr(10))[0]!r}."
        )
    return max(tables, key=lambda table: len(table[1]))


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # A spreadsheet marks text with an apostrophe, and may give a whole number a decimal.
            own = [re.sub(r"(?<=\d)[.,]0+$", "", cell.strip().strip("'").strip()) for cell in cells]
            if any(own):
                yield reader.line_num, own
    except csv.Error as error:
        raise refusal(f"line {reader.line_num} is not CSV: {error}.") from None


def _action(row: dict[str, str]) -> Action:
    stated, action = _plain(row.get("type", "")), _plain(row.get("action", ""))
    kind = next((kind for kind, words in _KINDS.items() if stated in words.split()), stated)
    if not kind and "unit" in row and ("branch" in row or "to" in row):
        return unsupported("The row names both a branch and a unit. Give each a row of its own.")
    kind = kind or (
        "unit" if "unit" in row else "branch" if row.keys() & {"branch", "from"} else ""
    )
    close = action == "close" or stated == "closebranch"
    if action not in _OPENS and not (close and kind == "branch"):
        return unsupported(f"There is no event for the action {row['action']!r} on this element.")
    if kind == "branch" and "branch" not in row and row.keys() >= {"from", "to"}:
        ends = [
            row[role]
            for role in ("from", "to", "third")
            if row.get(role, "0") != "0" or role != "third"
        ]
        return switch_between(ends, row.get("circuit") or row.get("id"), close=close)
    if kind == "branch" and (id := row.get("branch") or row.get("id")):
        return switch_branch(id, f"{stated}:{id}", close=close)
    bus, id = (
        row.get("bus") or row.get("from"),
        row.get("unit") or row.get("id") or row.get("circuit"),
    )
    if kind == "unit" and (bus or id):
        if not bus:  # as a dispatch names it
            bus, _, id = str(id).partition(":")
        return trip_unit(bus, id.rpartition(":")[2] if id else None)
    if kind in ("bus", "load") and (own := bus or id):
        if kind == "load" and bus and id:
            return unsupported(f"A bus's loads are kept as one sum, so load {id} is not known.")
        return disconnect_bus(own) if kind == "bus" else change_load(own, lambda _: 0j)
    if kind and kind not in _KINDS:
        return unsupported(f"The type {row['type']!r} is none of branch, generator, bus and load.")
    return unsupported("The row does not say which element of which type it is about.")
