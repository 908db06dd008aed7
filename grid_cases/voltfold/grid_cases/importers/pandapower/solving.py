"""Solves a checked copy of a net with pandapower."""

from collections.abc import Mapping
from itertools import product
from numbers import Real
from typing import Any

import pandapower
import pandas as pd
from pandapower.auxiliary import LoadflowNotConverged

from voltfold.grid_cases.importers.messages import about, refusal
from voltfold.grid_cases.importers.options import ASSUMED_FREQUENCY_HZ, FREQUENCY_RULE, is_frequency
from voltfold.grid_cases.importers.pandapower.elements import (
    ELEMENTS,
    LOOKUP_TABLES,
    Net,
    check_elements,
    check_no_other_equipment,
    empty_net,
)

MAX_ITERATIONS = 40  # with voltage-dependent loads pandapower converges only linearly
# Kept when out of service: these can be closed by an event, or are named by switches.
STRUCTURE = ("bus", "switch", "line", "trafo", "trafo3w", "impedance")
# The net's own power flow options that change the answer, not just the way to it.
MODEL_OPTIONS = (
    "calculate_voltage_angles",
    "consider_line_temperature",
    "distributed_slack",
    "enforce_p_lims",
    "enforce_q_lims",
    "neglect_open_switch_branches",
    "switch_rx_ratio",
    "trafo3w_losses",
    "trafo_model",
    "voltage_depend_loads",
)


def solved_copy(original: Any, frequency_hz: float | None, report: list[str]) -> Net:
    if not isinstance(original, Mapping) or not isinstance(original.get("bus"), pd.DataFrame):
        raise refusal(f"expected a pandapower net, not {type(original).__name__}.")
    check_no_other_equipment(original)
    net = empty_net()
    for name in (*ELEMENTS, *LOOKUP_TABLES, "characteristic"):
        if name in original and len(original[name]):
            net[name] = original[name].copy()
    net.sn_mva = _positive(original.get("sn_mva"), "sn_mva")
    net.f_hz = _frequency_hz(original.get("f_hz"), frequency_hz, report)
    check_elements(net)
    _drop_offline(net, report)
    if isinstance(controllers := original.get("controller"), pd.DataFrame):
        report += about(
            "Controllers ignored, so taps and set points stay as saved", controllers.index
        )
    _run(net, _model_options(original.get("user_pf_options") or {}, report))
    return net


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


def _model_options(saved: Mapping[str, Any], report: list[str]) -> dict[str, Any]:
    options = {name: value for name, value in saved.items() if name in MODEL_OPTIONS}
    report += about("Power flow options of the net", (f"{k}={v}" for k, v in options.items()))
    report += about("Power flow options ignored", (name for name in saved if name not in options))
    if not options.get("enforce_q_lims"):
        report.append("Reactive limits are not enforced.")
    return options


def _run(net: Net, options: dict[str, Any]) -> None:
    # `tolerance_mva` is in fact per unit. Rounding can put the tight one out of reach, and the
    # default start, a DC power flow, fails on a branch without reactance.
    tight_pu = 1e-8 / max(net.sn_mva, 1.0)
    generators = net.gen
    for start, tolerance_pu in product(("auto", "flat"), (tight_pu, 1e-6)):
        net.gen = generators.copy()  # a failed run can leave the DC lines' stand-ins behind
        try:
            pandapower.runpp(
                net,
                init=start,
                tolerance_mva=tolerance_pu,
                max_iteration=MAX_ITERATIONS,
                numba=False,  # compiling takes longer than solving
                lightsim2grid=False,
                **options,
            )
        except (LoadflowNotConverged, FloatingPointError):
            continue
        return
    raise refusal(
        "the power flow does not converge. Check that the grid can carry its load and dispatch; "
        "pandapower's diagnostic(net) finds the usual causes."
    )
