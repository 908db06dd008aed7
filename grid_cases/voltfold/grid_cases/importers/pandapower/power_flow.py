"""Runs pandapower's power flow, from one start after another."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import pandapower
from pandapower.auxiliary import LoadflowNotConverged

from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.pandapower.elements import Net
from voltfold.grid_cases.wording import some_of

MAX_ITERATIONS = 40  # with voltage-dependent loads pandapower converges only linearly
# By table: the columns of a bus, and of the voltage that the element holds there.
SET_POINTS = (
    ("ext_grid", "bus", "vm_pu"),
    ("gen", "bus", "vm_pu"),
    ("dcline", "from_bus", "vm_from_pu"),
    ("dcline", "to_bus", "vm_to_pu"),
    ("ext_grid", "bus", "va_degree"),
)
# By table: the columns of a series resistance and of its reactance.
SERIES = {
    "line": ("r_ohm_per_km", "x_ohm_per_km"),
    "impedance": ("rft_pu", "xft_pu"),
    "xward": ("r_ohm", "x_ohm"),
}

Start = Mapping[str, Any]  # as runpp's arguments


def solution(net: Net, options: Mapping[str, Any], starts: Iterable[Start]) -> Net | None:
    """A solved copy, or None if no start converges."""
    # `tolerance_mva` is in fact per unit. Rounding can put the tight one out of reach.
    tight_pu = 1e-8 / max(net.sn_mva, 1.0)
    for start in starts:
        for tolerance_pu in (tight_pu, 1e-6):
            solved = deepcopy(net)  # a failed run can leave the DC lines' stand-ins behind
            solved.user_pf_options = dict(options)
            try:
                pandapower.runpp(
                    solved,
                    tolerance_mva=tolerance_pu,
                    max_iteration=MAX_ITERATIONS,
                    numba=False,  # compiling takes longer than solving
                    lightsim2grid=False,
                    **start,
                )
            except (LoadflowNotConverged, FloatingPointError):
                continue
            except UserWarning as warning:
                if "setpoints" in str(warning):
                    _check_set_points(net, solved._pd2ppc_lookups["bus"])
                raise
            return solved
    return None


def usual_starts(net: Net) -> Iterator[Start]:
    yield {"init": "auto"}
    # That is a DC power flow, which fails on a branch without reactance. A flat start would be
    # blind to the transformers' phase shifts.
    reactive = deepcopy(net)
    for name, (r, x) in SERIES.items():
        reactive[name][x] = np.hypot(net[name][r].astype(float), net[name][x].astype(float))
    for name in ("trafo", "trafo3w"):
        reactive[name][[column for column in net[name] if str(column).startswith("vkr_")]] = 0.0
    with suppress(LoadflowNotConverged, FloatingPointError):
        pandapower.rundcpp(reactive, numba=False)
        yield {
            "init_vm_pu": "flat",
            "init_va_degree": reactive.res_bus.va_degree.fillna(0).tolist(),
        }
    yield {"init": "flat"}


def _check_set_points(net: Net, node_of_bus: Any) -> None:
    """pandapower refuses those that disagree without saying where."""
    held: dict[tuple[int, str], list[tuple[str, int, float]]] = {}
    for name, bus_column, column in SET_POINTS:
        unit = "degrees" if column == "va_degree" else "pu"
        for index, bus, value in net[name][[bus_column, column]].itertuples():
            if net.bus.in_service[bus]:
                held.setdefault((node_of_bus[bus], unit), []).append(
                    (f"{name} {index}", bus, value)
                )
    for (_, unit), each in held.items():
        _, buses, values = zip(*each, strict=True)
        if not np.allclose(values, values[0]):
            asked = some_of(
                [f"{element} asks for {value:.8g} {unit}" for element, _, value in each]
            )
            joined = ", which closed switches join," * (len(set(buses)) > 1)
            raise refusal(
                f"the voltage set points at bus {some_of(sorted(set(buses)))}{joined} differ: "
                f"{asked}. Give them the same value."
            )
