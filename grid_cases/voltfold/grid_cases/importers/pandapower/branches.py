"""The branches of a solved net, taken from pandapower's internal table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from pandapower.pypower import idx_brch as column
from pandapower.pypower.makeYbus import branch_vectors

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.importers.messages import about_branches
from voltfold.grid_cases.importers.pandapower.elements import Net
from voltfold.grid_cases.importers.pandapower.nodes import Nodes, internal_id, star_id
from voltfold.grid_cases.network.elements import Branch, stated_name, stated_ratings

END_COLUMNS = {
    "line": ("from_bus", "to_bus"),
    "trafo": ("hv_bus", "lv_bus"),
    "impedance": ("from_bus", "to_bus"),
    "switch": ("bus", "element"),
}


def branches_of(net: Net, nodes: Nodes, report: list[str]) -> tuple[tuple[Branch, ...], Complexes]:
    """The branches, and (bus,) the admittance of dropped ones that still hang on a live bus."""
    table, carrying = net._ppc["branch"].real, net._ppc["internal"]["branch_is"]
    branches, unreached, invalid, labels = [], [], [], dict(_labels(net))
    stubs_pu = np.zeros(len(nodes.bus_ids), dtype=complex)
    for (name, *ends), cells, carries, two_port in zip(
        _identities(net), table, carrying, _two_ports_pu(table), strict=True
    ):
        # pandapower moves an open end to a node of its own.
        attached = [
            nodes.of_bus[bus] == cells[end]
            for bus, end in zip(ends, (column.F_BUS, column.T_BUS), strict=True)
        ]
        y_ff, y_ft, y_tf, y_tt = two_port
        open_shunts = [0j, 0j]
        if carries and attached == [True, False]:
            open_shunts[0] = y_ff - y_ft * y_tf / y_tt
        elif carries and attached == [False, True]:
            open_shunts[1] = y_tt - y_ft * y_tf / y_ff
        if not all(bus in nodes.bus_rows for bus in ends):
            unreached.append(name)
            _add_stubs(stubs_pu, nodes.bus_rows, ends, open_shunts)
        elif np.isnan(y_ff):
            invalid.append(name)
        else:
            closed = bool(carries) and all(attached)
            shunts = (open_shunts[0], open_shunts[1])
            label = labels.get(name, (None, ()))
            branches.append(
                Branch(name, ends[0], ends[1], (y_ff, y_ft, y_tf, y_tt), closed, shunts, *label)
            )
    report += about_branches(branches, unreached, invalid)
    return tuple(branches), stubs_pu


def _labels(net: Net) -> Iterator[tuple[str, tuple[str | None, tuple[float, ...]]]]:
    """By id, a branch's name and the rating on which pandapower bases its loading."""

    def figures(table: str, *columns: str) -> Reals:
        """Their product. A cell that is no number leaves the branch without a rating."""
        cells = net[table].reindex(columns=columns).apply(pd.to_numeric, errors="coerce")
        return np.asarray(cells.to_numpy(dtype=float).prod(axis=1))

    line_kv = net.bus.vn_kv[net.line.from_bus].to_numpy(dtype=float)
    for table, side, ratings_mva in (
        ("line", "", np.sqrt(3) * line_kv * figures("line", "max_i_ka", "df", "parallel")),
        ("trafo", "", figures("trafo", "sn_mva", "df", "parallel")),
        *(("trafo3w", f":{s}", figures("trafo3w", f"sn_{s}_mva")) for s in ("hv", "mv", "lv")),
    ):
        names = net[table].reindex(columns=["name"]).name
        for (k, name), mva in zip(names.items(), ratings_mva, strict=True):
            yield f"{table}:{k}{side}", (stated_name(name), stated_ratings([mva]))


def _add_stubs(
    stubs_pu: Complexes, bus_rows: Mapping[str, int], ends: list[str], shunts_pu: list[complex]
) -> None:
    for bus, shunt_pu in zip(ends, shunts_pu, strict=True):
        if bus in bus_rows:
            stubs_pu[bus_rows[bus]] += shunt_pu


def _identities(net: Net) -> Iterator[tuple[str, str, str]]:
    """The id and the two ends of each row of the internal table."""
    for name in net._pd2ppc_lookups["branch"]:
        table = net.switch[net._impedance_bb_switches] if name == "switch" else net[name]
        if name == "trafo3w":
            yield from (
                (f"trafo3w:{k}:hv", str(bus), star_id(k)) for k, bus in table.hv_bus.items()
            )
            for side in ("mv", "lv"):
                for k, bus in table[f"{side}_bus"].items():
                    yield f"trafo3w:{k}:{side}", star_id(k), str(bus)
        elif name == "xward":
            yield from ((f"xward:{k}", str(bus), internal_id(k)) for k, bus in table.bus.items())
        else:
            for k, start, end in table[list(END_COLUMNS[name])].itertuples():
                yield f"{name}:{k}", str(int(start)), str(int(end))


def _two_ports_pu(table: Reals) -> list[list[complex]]:
    """(branch, 4) as if closed; NaN for one that is out of service and has no usable data."""
    closed = table.copy()
    closed[:, column.BR_STATUS] = 1
    series = closed[:, [column.BR_R, column.BR_X]]
    back = series + closed[:, [column.BR_R_ASYM, column.BR_X_ASYM]]
    used = [
        column.BR_R,
        column.BR_X,
        column.BR_R_ASYM,
        column.BR_X_ASYM,
        column.BR_G,
        column.BR_B,
        column.TAP,
        column.SHIFT,
    ]
    valid = np.isfinite(closed[:, used]).all(axis=1) & series.any(axis=1) & back.any(axis=1)
    two_ports = np.full((len(table), 4), np.nan, dtype=complex)
    y_tt, y_ff, y_ft, y_tf = branch_vectors(closed[valid], valid.sum())
    two_ports[valid] = np.stack([y_ff, y_ft, y_tf, y_tt], axis=1)
    return list(two_ports.tolist())
