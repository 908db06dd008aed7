"""Which of pandapower's tables are imported, and what their rows must hold."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import pandapower
import pandas as pd

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.wording import some_of

Net = Any  # pandapower has no type information
Table = Any

PHASES = "p_a_mw p_b_mw p_c_mw q_a_mvar q_b_mvar q_c_mvar scaling"
WARD = "ps_mw qs_mvar pz_mw qz_mvar"
WINDINGS = " ".join(
    f"sn_{side}_mva vn_{side}_kv vk_{side}_percent vkr_{side}_percent"
    for side in ("hv", "mv", "lv")
)
# The columns that must be finite while an element is in service.
ELEMENTS = {
    "bus": "vn_kv",
    "switch": "",
    "ext_grid": "vm_pu va_degree",
    "gen": "p_mw vm_pu scaling",
    "load": "p_mw q_mvar scaling "
    "const_z_p_percent const_i_p_percent const_z_q_percent const_i_q_percent",
    "sgen": "p_mw q_mvar scaling",
    "storage": "p_mw q_mvar scaling",
    "motor": "pn_mech_mw loading_percent cos_phi efficiency_percent scaling",
    "asymmetric_load": PHASES,
    "asymmetric_sgen": PHASES,
    "shunt": "p_mw q_mvar step",
    "ward": WARD,
    "xward": f"{WARD} r_ohm x_ohm vm_pu",
    "dcline": "p_mw loss_percent loss_mw vm_from_pu vm_to_pu",
    "line": "length_km r_ohm_per_km x_ohm_per_km c_nf_per_km g_us_per_km parallel",
    "trafo": "sn_mva vn_hv_kv vn_lv_kv vk_percent vkr_percent pfe_kw i0_percent shift_degree",
    "trafo3w": f"{WINDINGS} pfe_kw i0_percent",
    "impedance": "rft_pu xft_pu rtf_pu xtf_pu sn_mva",
}
LOOKUP_TABLES = (
    "trafo_characteristic_table",
    "shunt_characteristic_table",
    "q_capability_curve_table",
)
NOT_EQUIPMENT = ("controller", "protection", "measurement", "output_writer", "bus_dc")
BUS_COLUMNS = ("bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus")
SWITCHED = {"b": "bus", "l": "line", "t": "trafo", "t3": "trafo3w"}
# An element has no impedance when all the columns of one group are zero.
IMPEDANCES = {
    "line": (["length_km"], ["r_ohm_per_km", "x_ohm_per_km"]),
    "trafo": (["vk_percent"],),
    "impedance": (["rft_pu", "xft_pu"], ["rtf_pu", "xtf_pu"]),
    "xward": (["r_ohm", "x_ohm"],),
}
MAX_INDEX = 10_000_000  # pandapower allocates arrays as long as the largest index
_EMPTY_NET = pandapower.create_empty_network(add_stdtypes=False)


def empty_net() -> Net:
    """A copy is made ten times as fast as a new one."""
    return deepcopy(_EMPTY_NET)


@contextmanager
def blamed_on_net(action: str) -> Iterator[None]:
    """pandapower and pandas answer malformed tables with any kind of exception."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise refusal(
            f"the net cannot be {action} ({type(error).__name__}: {str(error)[:300]}). Check that "
            "pandapower's runpp solves it, and save it again with to_json."
        ) from error


def require(name: str, table: Table, good: Any, problem: str) -> None:
    if not np.all(good):
        raise refusal(f"{name} {some_of(table.index[~np.asarray(good)])}: {problem}")


def check_flags(name: str, table: Table) -> None:
    """Conversion would read a missing flag as False, and the text "false" as True."""
    for column in ("in_service", "closed", "slack"):
        if column in table:
            good = table[column].isin([True, False])
            require(name, table, good, f"{column} must be true or false.")


def tables_to_solve(net: Mapping[str, Any]) -> dict[str, Table]:
    """All that the solver may look up, known or not. Other equipment must be out of service."""
    tables = {}
    for name, table in net.items():
        unused = name in NOT_EQUIPMENT or name.startswith(("res_", "_"))
        if unused or not isinstance(table, pd.DataFrame) or not len(table):
            continue
        if name not in ELEMENTS and any(c in table for c in ("in_service", *BUS_COLUMNS)):
            offline = table.reindex(columns=["in_service"])["in_service"].isin([False])
            problem = (
                f"elements of type {name!r} are unknown or not supported. Take them out of "
                "service, or replace them by loads, shunts or generators."
            )
            require(name, table, offline, problem)
        else:
            tables[name] = table.copy()
    return tables


def check_elements(net: Net) -> None:
    """Also gives the checked columns the types that pandapower computes with."""
    if net.bus.empty:
        raise refusal("the net has no buses; send one that holds a grid.")
    for name, columns in ELEMENTS.items():
        if not net[name].empty:
            _check_index(name, net[name])
            _check_cells(name, net[name], columns.split())
            _check_buses(net, name)
    in_use = net.bus[net.bus.in_service]
    require("bus", in_use, in_use.vn_kv > 0, "vn_kv must be positive.")
    _check_switches(net)
    _check_impedances(net)
    _check_tap_tables(net)
    slack_buses = [*net.ext_grid.bus[net.ext_grid.in_service]]
    slack_buses += [*net.gen.bus[net.gen.in_service & net.gen.slack]]
    if not in_use.index.isin(slack_buses).any():
        raise refusal("the net has no slack in service. Add an ext_grid, or set slack on a gen.")


def _check_index(name: str, table: Table) -> None:
    if not pd.api.types.is_integer_dtype(table.index):
        raise refusal(f"the index of table {name} must be whole numbers.")
    require(name, table, ~table.index.duplicated(), "duplicate index; give each row its own.")
    if name in ("bus", "gen", "ext_grid", "xward"):
        good = (table.index >= 0) & (table.index <= MAX_INDEX)
        require(name, table, good, f"the index must be from 0 to {MAX_INDEX}; renumber the table.")


def _check_cells(name: str, table: Table, columns: list[str]) -> None:
    flags = {"switch": ["closed"], "gen": ["in_service", "slack"]}.get(name, ["in_service"])
    if missing := [column for column in (*flags, *columns) if column not in table]:
        raise refusal(f"table {name} lacks the column {some_of(missing)}; add it.")
    check_flags(name, table)
    table[flags] = table[flags].astype(bool)
    for column in columns:
        table[column] = pd.to_numeric(table[column], errors="coerce").astype(float)
        good = np.isfinite(table[column]) | ~table.in_service
        require(name, table, good, f"{column} is missing or NaN; it must be a finite number.")


def _check_buses(net: Net, name: str) -> None:
    table = net[name]
    for column in (column for column in BUS_COLUMNS if column in table and name != "bus"):
        known = table[column].isin(net.bus.index)
        unknown = some_of(table[column][~known])
        require(
            name, table, known, f"{column} {unknown} is an unknown bus; add it, or correct this."
        )
        table[column] = table[column].astype(np.int64)


def _check_switches(net: Net) -> None:
    switches = net.switch
    require("switch", switches, switches.et.isin(SWITCHED), "et must be b, l, t or t3.")
    for code, name in SWITCHED.items():
        chosen = switches[switches.et == code]
        known = chosen.element.isin(net[name].index)
        require("switch", chosen, known, f"its element is an unknown {name}; correct or drop it.")
        if name != "bus":
            ends = net[name].loc[chosen.element].filter(items=BUS_COLUMNS).to_numpy()
            at_end = (ends == chosen.bus.to_numpy()[:, None]).any(axis=1)
            good = at_end | chosen.closed.to_numpy()
            require("switch", chosen, good, f"its bus is not an end of its {name}; correct it.")


def _check_impedances(net: Net) -> None:
    for name, groups in IMPEDANCES.items():
        table = net[name][net[name].in_service]
        for columns in groups:
            problem = (
                f"zero impedance ({' and '.join(columns)} = 0). Give it a small value, or join "
                "the buses by a switch."
            )
            require(name, table, (table[columns] != 0).any(axis=1), problem)


def _check_tap_tables(net: Net) -> None:
    """pandapower would silently take 1% and 1 degree for a step that the table lacks."""
    steps = net.get("trafo_characteristic_table", pd.DataFrame())
    steps = steps.reindex(columns=["id_characteristic", "step"]).dropna()
    listed = set(steps.itertuples(index=False, name=None))
    for name in ("trafo", "trafo3w"):
        if "tap_dependency_table" in (table := net[name]):
            table = table[table.tap_dependency_table.isin([True]) & table.in_service]
            keys = table.reindex(columns=["id_characteristic_table", "tap_pos"]).astype(float)
            good = [key in listed for key in keys.itertuples(index=False, name=None)]
            problem = "trafo_characteristic_table has no row for its tap position; add one."
            require(name, table, good, problem)
