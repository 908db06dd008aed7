"""pandapower nets, saved as JSON."""

import json

import pandapower as pp
import pandapower.control
import pandas as pd

from fuzz.grids import check
from fuzz.mutations import with_value_changed
from grid_cases.importers.samples import cable, feeder

__all__ = ["check", "mutated", "seeds"]

WORDS = (
    *("calculate_voltage_angles", "consider_line_temperature", "distributed_slack", "tdpf"),
    *("enforce_p_lims", "enforce_q_lims", "delta_q", "neglect_open_switch_branches", "init"),
    *("switch_rx_ratio", "trafo3w_losses", "trafo_model", "voltage_depend_loads"),
    *("bus", "gen", "svc", "controller", "characteristic", "res_bus", "in_service", "vn_kv"),
    *("b", "l", "t", "t3", "hv", "lv", "Ideal", "Symmetrical", "float64", "Int64", "bool"),
    *("1.6", "2.14.0", "DataFrame", "_object", "_module", "numpy", "features", "sn_kva"),
)


def switched(net):
    pp.create_buses(net, 3, 20, index=[0, 1, 2])
    pp.create_switch(net, 0, 5, "b")
    pp.create_switch(net, 2, 5, "b", z_ohm=0.5)
    pp.create_switch(net, 3, 1, "l", closed=False)
    cable(net, 3, 7, in_service=False)
    pp.create_impedance(net, 1, 3, 0.01, 0.05, 10)
    pp.create_gen(net, 5, 2, vm_pu=1.03, sn_mva=30, min_q_mvar=-1, max_q_mvar=1)
    pp.set_user_pf_options(net, enforce_q_lims=True, trafo_model="pi")


def with_injections(net):
    pp.create_sgen(net, 7, 3, 1)
    pp.create_motor(net, 5, 0.4, 0.9)
    pp.create_ward(net, 3, 0.2, 0.1, 0.3, 0.4)
    pp.create_xward(net, 3, 0.2, 0.1, 0.3, 0.4, 0.5, 4, 1.02)
    pp.create_shunt(net, 3, -0.5)
    pp.create_dcline(net, 7, 5, 1, 1, 0.01, 1.04, 1.03)
    pp.runpp(net, numba=False)


def with_tap_curve(net):
    mv, lv = pp.create_buses(net, 2, [30, 10])
    pp.create_transformer3w_from_parameters(
        net, 10, mv, lv, 110, 30, 10, 40, 25, 15, 10, 11, 12, 0.3, 0.31, 0.32, 30, 0.1
    )
    pp.control.SplineCharacteristic(net, [-5, 0, 5], [8, 12, 13])
    for name in "trafo", "trafo3w":
        net[name] = net[name].drop(columns="tap_dependency_table", errors="ignore")
    net.trafo[["tap_dependent_impedance", "vk_percent_characteristic"]] = True, 0


def seeds():
    nets = {change: feeder() for change in (switched, with_injections, with_tap_curve)}
    for change, net in nets.items():
        change(net)
    return [*map(without_empty_tables, nets.values())]


def without_empty_tables(net):
    """They are nine tenths of a small net's file."""
    document = json.loads(pp.to_json(net))
    document["_object"] = {
        name: value
        for name, value in document["_object"].items()
        if not (isinstance(net[name], pd.DataFrame) and net[name].empty)
    }
    return json.dumps(document).encode()


def mutated(content, rng, scramble):
    try:
        document = json.loads(content)
    except ValueError:
        return scramble(content)
    if rng.random() < 0.05:
        return scramble(content)
    return json.dumps(with_value_changed(document, WORDS, rng)).encode()
