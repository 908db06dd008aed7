"""Reads a net's tables as plain data.

pandapower's `from_json` imports the modules and opens the paths that a file names, so it must
not see an upload.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pandas as pd
from pandapower.convert_format import convert_format

from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.pandapower.curves import curve_from
from voltfold.grid_cases.importers.pandapower.elements import (
    ELEMENTS,
    LOOKUP_TABLES,
    Net,
    Table,
    blamed_on_net,
    check_flags,
    empty_net,
    require,
)

SETTINGS = ("f_hz", "sn_mva", "sn_kva", "user_pf_options")
DRAWING_COLUMNS = ("geo", "coords")
CURVE_COLUMNS = {
    "characteristic": ("object",),
    "q_capability_characteristic": ("q_min_characteristic", "q_max_characteristic"),
}


def read_net(text: str) -> Net:
    fields = _net_fields(text)
    with blamed_on_net("read"):
        tables = {
            name: _table(name, value)
            for name, value in fields.items()
            if (_is_table(value) or name in ELEMENTS) and not name.startswith(("res_", "_"))
        }
        net = empty_net()
        for name in (*ELEMENTS, *LOOKUP_TABLES):
            if name in tables:
                net[name] = tables.pop(name)
                check_flags(name, net[name])
        net.f_hz = None  # so that the report can say when the frequency is assumed
        net.update({name: _plain(fields[name]) for name in SETTINGS if name in fields})
        net.version = str(fields["version"])
        net.format_version = str(fields.get("format_version", net.version))
        convert_format(net)
        # Added last, as conversion would trip over the objects in them, which stay undecoded.
        if "q_capability_curve_characteristic" in tables:  # its name in pandapower 3.0
            tables["q_capability_characteristic"] = tables.pop("q_capability_curve_characteristic")
        net.update(tables)
        for name in CURVE_COLUMNS.keys() & tables.keys():
            for column in CURVE_COLUMNS[name] if len(curves := tables[name]) else ():
                curves[column] = [curve_from(*each) for each in curves[column].items()]
    with suppress(Exception):  # results are only compared with, so damaged ones stop nothing
        net.res_bus = _table("res_bus", fields["res_bus"])
    return net


def _parse(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise refusal(
            f"{what} is not valid JSON (line {error.lineno}, column {error.colno}: {error.msg}). "
            "It is truncated or damaged; save the net again with pandapower's to_json."
        ) from None
    except (RecursionError, ValueError):
        raise refusal(f"{what} is JSON too deep or too large to be a pandapower net.") from None


def _net_fields(text: str) -> dict[str, Any]:
    fields = _parse(text, "the file")
    if fields.get("_class") == "pandapowerNet":
        fields = fields.get("_object")
        if isinstance(fields, str):  # older versions encode twice
            fields = _parse(fields, "the net in the file")
    buses = fields.get("bus") if isinstance(fields, dict) else None
    if isinstance(buses, dict | str) and not _is_table(buses) and "vn_kv" in buses:
        raise refusal(
            "this net's format is too old: it is that of pandapower before 1.6. Load it with "
            "from_json in a newer pandapower, and save it again with to_json."
        )
    if not isinstance(fields, dict) or not _is_table(buses):
        raise refusal(
            "this JSON is not a pandapower net: it has no bus table. Save the net with "
            "pandapower's to_json, or send a MATPOWER case."
        )
    if "version" not in fields:
        raise refusal("the net has no version, which fixes its units; save it again with to_json.")
    return fields


def _is_table(value: Any) -> bool:
    return isinstance(value, dict) and value.get("_class") in ("DataFrame", "GeoDataFrame")


def _plain(value: Any) -> Any:
    """NumPy scalars are saved in a wrapper, floats among them as text."""
    if not isinstance(value, dict):
        return value
    if value.get("_module") != "numpy":
        return {key: _plain(each) for key, each in value.items()}
    if str(value["_class"]).startswith("bool"):
        return value["_object"] in (True, "true")
    return float(value["_object"])


def _table(name: str, saved: Any) -> Table:
    content = saved.get("_object") if _is_table(saved) else None
    if isinstance(content, str):
        content = _parse(content, f"table {name}")
    if not isinstance(content, dict):
        raise refusal(f"{name} is not a table; save the net again with pandapower's to_json.")
    table = _cells(name, content)
    if name not in (*ELEMENTS, *LOOKUP_TABLES):
        return table
    if not len(table):
        table.index = table.index.astype("int64")
    for column, kind in saved.get("dtype", {}).items():
        if column in table:
            table[column] = _typed(name, table[column], str(kind))
    # Drawings can be invalid in ways that stop the conversion of a sound grid.
    return table.assign(**{column: None for column in DRAWING_COLUMNS if column in table})


def _cells(name: str, content: dict[str, Any]) -> Table:
    """pandas would fill in what is left out, so that a short file could make an enormous table."""
    if "features" in content:  # a GeoDataFrame
        rows = {int(row["id"]): row["properties"] for row in content["features"]}
        if _have_same_keys(rows.values()):
            return pd.DataFrame.from_dict(rows, orient="index")
    elif "columns" in content and "data" in content:
        data, index, columns = content["data"], content["index"], content["columns"]
        if not columns or [*map(len, data)] == [len(columns)] * len(index):
            return pd.DataFrame(data, index=index, columns=columns)
    elif _have_same_keys(content.values()):
        table = pd.DataFrame(content)
        return table.set_axis(table.index.astype("int64")) if name in ELEMENTS else table
    raise refusal(f"a row of table {name} has too few or too many cells; save it again.")


def _have_same_keys(mappings: Iterable[dict[str, Any]]) -> bool:
    return len({frozenset(mapping.keys()) for mapping in mappings}) <= 1


def _typed(name: str, cells: Any, kind: str) -> Any:
    """JSON has only null for NaN, so a column's type cannot be told from its cells."""
    if kind.lower().startswith(("float", "int", "uint")):
        numbers = pd.to_numeric(cells, errors="coerce")
        require(name, cells, numbers.notna() | cells.isna(), f"{cells.name} must be a number.")
        if kind.lower().startswith("float"):
            return numbers.astype(float)
        return numbers.astype("Int64") if kind.startswith("Int") else numbers
    return cells.astype(bool) if kind == "bool" and cells.empty else cells
