"""From a pandapower net to a grid, by way of the internal tables that pandapower solved."""

from typing import Any

import numpy as np
from pandapower.pypower import idx_bus as column

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.importers.pandapower.branches import branches_of
from voltfold.grid_cases.importers.pandapower.elements import Net, blamed_on_net
from voltfold.grid_cases.importers.pandapower.nodes import Nodes, internal_id
from voltfold.grid_cases.importers.pandapower.solving import solved_copy
from voltfold.grid_cases.importers.ratings import Unit
from voltfold.grid_cases.importers.validation import finish
from voltfold.grid_cases.network.elements import BusLabel, DcLine
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads

AS_LOADS = ("sgen", "storage", "motor", "asymmetric_load", "asymmetric_sgen", "dcline")


def grid_from_net(original: Any, name: str, frequency_hz: float | None) -> Grid:
    report: list[str] = []
    with blamed_on_net("solved"):
        net = solved_copy(original, frequency_hz, report)
        nodes = Nodes.of(net)
        report += _about_buses(net, nodes)
        branches, stubs_pu = branches_of(net, nodes, report)
        units, dc_lines = _units(net, nodes), _dc_lines(net, nodes)
        labels = _labels(net, nodes)
    report += about(
        "Elements without dynamics, counted in their bus's load",
        (f"{table}:{index}" for table in AS_LOADS for index in net[table].index),
    )
    report += about("Extended wards, each a source behind its impedance", net.xward.index)
    bus = net._ppc["bus"][nodes.of_row]
    slack_rows = {nodes.bus_rows.get(str(index)) for index in net.ext_grid.bus}
    network = Grid(
        name=name,
        base_mva=net.sn_mva,
        frequency_hz=float(frequency_hz or net.f_hz),
        bus_ids=nodes.bus_ids,
        bus_rows=nodes.bus_rows,
        branches=branches,
        shunts_pu=(bus[:, column.GS] + 1j * bus[:, column.BS]) / net.sn_mva + stubs_pu,
        loads=_loads(net, nodes, bus, dc_lines),
        sources=(),
        slacks=tuple(bus_id for row, bus_id in enumerate(nodes.bus_ids) if row in slack_rows),
        operating_point=bus[:, column.VM] * np.exp(1j * np.radians(bus[:, column.VA])),
        report=tuple(report),
        frequency_assumed=frequency_hz is None and original.get("f_hz") is None,
        dc_lines=dc_lines,
        bus_labels=labels,
    )
    return finish(network, units)


def _about_buses(net: Net, nodes: Nodes) -> list[str]:
    dead = (index for index in net.bus.index if str(index) not in nodes.bus_rows)
    merged = (
        f"{bus} into {nodes.bus_ids[row]}"
        for bus, row in nodes.bus_rows.items()
        if bus != nodes.bus_ids[row]
    )
    return [
        *about("Buses dropped as out of service or cut off from every slack", dead),
        *about("Buses merged by closed switches", merged),
    ]


def _labels(net: Net, nodes: Nodes) -> dict[str, BusLabel]:
    """A net has zones in place of areas."""
    cells = net.bus.reindex(columns=["name", "vn_kv", "zone"]).itertuples()
    return {str(k): BusLabel.of(*own) for k, *own in cells if str(k) in nodes.bus_rows}


def _dc_lines(net: Net, nodes: Nodes) -> tuple[DcLine, ...]:
    """Their converters keep the power that they were solved with."""
    at_from, at_to = (
        (net.res_dcline[f"p_{end}_mw"] + 1j * net.res_dcline[f"q_{end}_mvar"]) / net.sn_mva
        for end in ("from", "to")
    )
    return tuple(
        DcLine(f"dcline:{k}", (str(start), str(end)), (complex(at_from[k]), complex(at_to[k])))
        for k, start, end in net.dcline[["from_bus", "to_bus"]].itertuples()
        if str(start) in nodes.bus_rows and str(end) in nodes.bus_rows
    )


def _loads(net: Net, nodes: Nodes, bus: Reals, dc_lines: tuple[DcLine, ...]) -> Loads:
    """pandapower applies the mean ZIP shares of a bus's loads to all that the bus draws."""
    p_pu, q_pu = bus[:, column.PD] / net.sn_mva, bus[:, column.QD] / net.sn_mva
    current_pu = p_pu * bus[:, column.CID_P] + 1j * q_pu * bus[:, column.CID_Q]
    impedance_pu = p_pu * bus[:, column.CZD_P] + 1j * q_pu * bus[:, column.CZD_Q]
    power_pu = p_pu + 1j * q_pu - current_pu - impedance_pu
    for line in dc_lines:
        np.add.at(power_pu, [nodes.bus_rows[end] for end in line.buses], line.drawn_pu)
    return Loads(power_pu, current_pu, impedance_pu, break_pu=0.0)


def _units(net: Net, nodes: Nodes) -> list[Unit]:
    figures = net.gen.reindex(columns=["sn_mva", "max_p_mw", "max_q_mvar", "min_q_mvar"])
    figures = figures.astype(float).assign(
        bus=net.gen.bus.astype(str), dispatch_mw=net.res_gen.p_mw.mask(net.gen.slack)
    )
    units = [
        Unit(
            nodes.bus_rows[gen.bus],
            gen.dispatch_mw,
            nameplate_mva=gen.sn_mva,
            max_mw=gen.max_p_mw,
            max_mvar=float(np.fmax(abs(gen.max_q_mvar), abs(gen.min_q_mvar))),
        )
        for gen in figures.itertuples()
        if gen.bus in nodes.bus_rows
    ]
    internal_rows = (nodes.bus_rows.get(internal_id(index)) for index in net.xward.index)
    return units + [Unit(row, dispatch_mw=0.0) for row in internal_rows if row is not None]
