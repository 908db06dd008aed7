"""Solves a checked copy of a net, with all of its tables and options, by pandapower."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import pandas as pd
from pandapower.topology import create_nxgraph, unsupplied_buses

from voltfold.grid_cases.importers.messages import about, no_power_flow, refusal
from voltfold.grid_cases.importers.options import ASSUMED_FREQUENCY_HZ, FREQUENCY_RULE, is_frequency
from voltfold.grid_cases.importers.pandapower.elements import (
    ELEMENTS,
    Net,
    check_elements,
    empty_net,
    tables_to_solve,
)
from voltfold.grid_cases.importers.pandapower.power_flow import solution, usual_starts
from voltfold.grid_cases.importers.pandapower.stored_results import StoredResults, unsaved_options

# Kept when out of service: these can be closed by an event, or are named by switches.
STRUCTURE = ("bus", "switch", "line", "trafo", "trafo3w", "impedance")
# The net's own options that change the way to the AC solution or its output. All others hold.
METHOD_OPTIONS = (
    *("ac", "algorithm", "check_connectivity", "init", "init_results", "init_va_degree"),
    *("init_vm_pu", "lightsim2grid", "max_iteration", "mode", "numba", "only_v_results"),
    *("permc_spec", "recycle", "run_control", "tolerance_mva", "use_umfpack", "v_debug"),
)


def solved_copy(original: Any, frequency_hz: float | None, report: list[str]) -> Net:
    if not isinstance(original, Mapping) or not isinstance(original.get("bus"), pd.DataFrame):
        raise refusal(f"expected a pandapower net, not {type(original).__name__}.")
    net = empty_net()
    net.update(tables_to_solve(original))
    net.sn_mva = _positive(original.get("sn_mva"), "sn_mva")
    net.f_hz = _frequency_hz(original.get("f_hz"), frequency_hz, report)
    check_elements(net)
    _drop_offline(net, report)
    _drop_dead_dc_lines(net, report)
    if isinstance(controllers := original.get("controller"), pd.DataFrame):
        report += about(
            "Controllers ignored, so taps and set points stay as saved", controllers.index
        )
    saved = original.get("user_pf_options") or {}
    options = {name: value for name, value in saved.items() if name not in METHOD_OPTIONS}
    report += about("Power flow options of the net", (f"{k}={v}" for k, v in options.items()))
    report += about("Power flow options ignored", (name for name in saved if name not in options))
    solved = _solved(net, options, StoredResults.of(original.get("res_bus"), net), report)
    if not solved.user_pf_options.get("enforce_q_lims"):
        report.append("Reactive limits are not enforced.")
    return solved


def _positive(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise refusal(f"the net's {name} must be a positive number, not {repr(value)[:40]}.")
    return float(value)


def _frequency_hz(own_hz: Any, given_hz: float | None, report: list[str]) -> float:
    """The frequency at which the lines' charging is computed."""
    if own_hz is None:
        if given_hz is None:
            report.append(f"The net states no frequency; {ASSUMED_FREQUENCY_HZ:g} Hz is assumed.")
        return given_hz or ASSUMED_FREQUENCY_HZ
    frequency_hz = _positive(own_hz, "f_hz")
    if not is_frequency(frequency_hz):
        raise refusal(f"the net's f_hz {FREQUENCY_RULE}; got {frequency_hz:g}.")
    if given_hz not in (None, frequency_hz):
        report.append(
            f"The dynamics run at {given_hz:g} Hz, but line charging follows the net's own "
            f"{frequency_hz:g} Hz."
        )
    return frequency_hz


def _drop_offline(net: Net, report: list[str]) -> None:
    """pandapower multiplies them by zero, which lets their NaNs through."""
    dropped = []
    for name in (name for name in ELEMENTS if name not in STRUCTURE):
        dropped += [f"{name}:{index}" for index in net[name].index[~net[name].in_service]]
        net[name] = net[name][net[name].in_service].copy()
    report += about("Elements dropped as out of service", dropped)


def _drop_dead_dc_lines(net: Net, report: list[str]) -> None:
    """pandapower would let the live end go on alone, with power from nowhere."""
    if net.dcline.empty:
        return
    graph = create_nxgraph(net, include_dclines=False)
    dead = {*unsupplied_buses(net, graph), *net.bus.index[~net.bus.in_service]}
    stopped = net.dcline.from_bus.isin(dead) | net.dcline.to_bus.isin(dead)
    report += about("DC lines dropped because an end is not energised", net.dcline.index[stopped])
    net.dcline = net.dcline[~stopped].copy()


def _solved(
    net: Net, options: dict[str, Any], stored: StoredResults | None, report: list[str]
) -> Net:
    """Stored results are current if the net, as it is, has them as a solution. Then they hold."""
    solved = solution(net, options, usual_starts(net))
    if stored is not None and not stored.match(solved):
        for unsaved in ({}, *unsaved_options(net, options)):
            with suppress(
                ArithmeticError, LookupError, NotImplementedError, ValueError, UserWarning
            ):
                other = solution(net, options | unsaved, [stored.start])
                if stored.match(other):
                    report += about(
                        "Power flow options taken from the net's stored results, which need them",
                        (f"{name}={value}" for name, value in unsaved.items()),
                    )
                    return other
        if solved is not None:
            gaps_pu = stored.gaps_pu(solved)
            report.append(
                f"The net's stored results (res_bus) are up to {gaps_pu.max():.2g} pu from its"
                f" power flow, at bus {gaps_pu.idxmax()}, and are not used. If they are current,"
                " save runpp's options with set_user_pf_options, or an OPF's results as set points."
            )
    if solved is None:
        gen_mw, sgen_mw, load_mw = (
            float((net[name].p_mw * net[name].scaling).sum()) for name in ("gen", "sgen", "load")
        )
        raise no_power_flow(
            gen_mw + sgen_mw,
            load_mw,
            "Check that the grid can carry its load and dispatch; pandapower's diagnostic(net) "
            "finds the usual causes.",
        )
    return solved
