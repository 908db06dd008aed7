"""From the loads of the power flow to those of a transient."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.load_model import LoadModel, Shares
from voltfold.grid_cases.network.loads import DEFAULT_BREAK_PU
from voltfold.grid_cases.wording import some_of

USUAL_FOR_RAW = LoadModel(p=Shares(current=1), q=Shares(impedance=1))


def with_raw_loads(solved: Grid, model: LoadModel | None, break_pu: float) -> Grid:
    """A RAW file describes its loads only for the power flow, so PSS/E's users convert them."""
    notes = [] if model else ["That load_model is the default for a RAW file."]
    vm_pu = np.abs(solved.operating_point)
    lowest_pu = vm_pu[solved.loads.consumption_pu(vm_pu) != 0].min(initial=1)
    if break_pu == DEFAULT_BREAK_PU and lowest_pu < break_pu:
        break_pu = math.floor(10 * lowest_pu) / 10
        notes.append(f"A load is at {lowest_pu:.3f} pu, so load_break_pu is only {break_pu:g}.")
    return with_transient_loads(solved, model or USUAL_FOR_RAW, break_pu, notes)


def with_transient_loads(
    solved: Grid, model: LoadModel | None, break_pu: float, notes: Sequence[str] = ()
) -> Grid:
    """`solved` has the file's own loads, with no break. Its operating point stays as it is."""
    loads, report = replace(solved.loads, break_pu=float(break_pu)), list(solved.report)
    if model is not None:
        vm_pu = np.abs(solved.operating_point)
        converters_pu = solved.converters_pu  # they follow each other, not their voltages
        loads = model.applied(replace(loads, power_pu=loads.power_pu - converters_pu), vm_pu)
        generating = np.flatnonzero(replace(loads, break_pu=0).consumption_pu(vm_pu).real < 0)
        loads = replace(loads, power_pu=loads.power_pu + converters_pu)
        converted = (
            "The power flow is solved with the file's loads. From that operating point, they follow"
            f" the voltage by load_model: {model}."
        )
        report.append(" ".join([converted, *notes]))
        report += about(
            "Buses whose net generation counts as a load, and so follows load_model too",
            (solved.bus_ids[row] for row in generating),
        )
    grid = solved.changed(loads=loads, report=tuple(report))
    _check_loads_above_break(grid)  # last, since the break does not change an impedance
    return grid


def _check_loads_above_break(grid: Grid) -> None:
    """Below the break a load draws less than the file says, so the grid would not be at rest."""
    loads, vm_pu = grid.loads, np.abs(grid.operating_point)
    if len(rows := loads.rows_below_break(vm_pu)):
        rows = rows[np.argsort(vm_pu[rows])]
        raise InputError(
            "load_break_pu",
            f"the load at bus {some_of(grid.bus_ids[row] for row in rows)} is below "
            f"load_break_pu = {loads.break_pu:g} at the operating point, as low as "
            f"{vm_pu[rows[0]]:.4f} pu. Set load_break_pu lower than that, set load_model to "
            "impedance, or check the case.",
        )
