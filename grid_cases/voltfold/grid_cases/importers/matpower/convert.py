"""From MATPOWER's tables to a grid, by MATPOWER's own conventions."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.importers.matpower.case import Case
from voltfold.grid_cases.importers.matpower.columns import ISOLATED, PQ, PV, REF, Bus, Gen, Line
from voltfold.grid_cases.importers.matpower.newton import solved_voltages
from voltfold.grid_cases.importers.messages import about, about_branches, refusal
from voltfold.grid_cases.importers.options import ASSUMED_FREQUENCY_HZ
from voltfold.grid_cases.importers.ratings import Unit
from voltfold.grid_cases.importers.validation import finish
from voltfold.grid_cases.network.grid import Branch, Grid
from voltfold.grid_cases.network.loads import Loads


def grid_from_case(case: Case, name: str, frequency_hz: float | None) -> Grid:
    ids = case.bus[:, Bus.BUS_I].astype(np.int64).astype(str)
    report: list[str] = []
    kinds = _bus_kinds(case, ids, report)
    live = _energised(case, kinds)
    online = (case.gen[:, Gen.GEN_STATUS] > 0) & live[case.gen_buses]
    report += about("Buses dropped as isolated or cut off from every slack", ids[~live])
    report += about("Generators dropped as offline, by row", np.flatnonzero(~online) + 1)
    branches, shifts_rad = _branches(case, ids, live, report)
    first_guess = _first_guess(case, kinds, online, ids, report)
    report += about("DC lines dropped, by row", range(1, case.dc_lines + 1))
    report += about("Fields that were not used", case.unused_fields)
    report.append("Reactive limits are not enforced.")
    if frequency_hz is None:
        report.append(f"The file states no frequency; {ASSUMED_FREQUENCY_HZ:g} Hz is assumed.")

    bus, gen, bus_ids = case.bus[live], case.gen[online], tuple(ids[live].tolist())
    demand_pu = _complex_pu(case, bus[:, Bus.PD], bus[:, Bus.QD])
    network = Grid(
        name=name,
        base_mva=case.base_mva,
        frequency_hz=float(frequency_hz or ASSUMED_FREQUENCY_HZ),
        bus_ids=bus_ids,
        bus_rows={bus_id: row for row, bus_id in enumerate(bus_ids)},
        branches=branches,
        shunts_pu=_complex_pu(case, bus[:, Bus.GS], bus[:, Bus.BS]),
        loads=Loads.constant_power(demand_pu, break_pu=0.0),
        sources=(),
        slacks=(),
        operating_point=first_guess[live],
        report=tuple(report),
        frequency_assumed=frequency_hz is None,
    )
    kinds, unit_rows = kinds[live], (np.cumsum(live) - 1)[case.gen_buses[online]]
    injection_pu = -demand_pu
    np.add.at(injection_pu, unit_rows, _complex_pu(case, gen[:, Gen.PG], gen[:, Gen.QG]))
    voltages = solved_voltages(network, kinds, injection_pu, shifts_rad)
    units = [
        _unit(cells, row, kinds[row] == REF, case.base_mva)
        for cells, row in zip(gen, unit_rows.tolist(), strict=True)
    ]
    return finish(replace(network, operating_point=voltages), units)


def _complex_pu(case: Case, mw: Reals, mvar: Reals) -> Complexes:
    return np.asarray((mw + 1j * mvar) / case.base_mva)


def _bus_kinds(case: Case, ids: np.ndarray, report: list[str]) -> Indices:
    """As solved: a bus holds its voltage only while it has a unit online."""
    stated = case.bus[:, Bus.BUS_TYPE].astype(np.int64)
    has_unit = np.isin(np.arange(len(ids)), case.gen_buses[case.gen[:, Gen.GEN_STATUS] > 0])
    vacant = np.isin(stated, (PV, REF)) & ~has_unit
    kinds = np.where(vacant, PQ, stated)
    report += about("PV or slack buses with no generator online, taken as load buses", ids[vacant])
    report += about(
        "PQ buses whose generators start at their stated P and Q", ids[has_unit & (stated == PQ)]
    )
    if REF not in kinds:
        if REF not in stated or PV not in kinds:
            raise refusal(
                "the case has no slack (reference) bus with a generator in service. Give one "
                "generator's bus type 3, and that generator status 1."
            )
        stand_in = np.argmax(kinds == PV)
        kinds[stand_in] = REF
        report.append(f"The first PV bus, {ids[stand_in]}, stands in as the slack.")
    return kinds


def _energised(case: Case, kinds: Indices) -> Flags:
    usable = (kinds != ISOLATED)[case.branch_buses].all(axis=1)
    ends = case.branch_buses[usable & (case.branch[:, Line.BR_STATUS] == 1)]
    links = sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(kinds), len(kinds)))
    _, islands = connected_components(links, directed=False)
    return np.isin(islands, islands[kinds == REF])


def _two_ports_pu(branch: Reals) -> Complexes:
    """(branch, 4) a pi section behind an ideal transformer at the from end."""
    series = 1 / (branch[:, Line.BR_R] + 1j * branch[:, Line.BR_X])
    own = series + 0.5j * branch[:, Line.BR_B]
    ratio = np.where(branch[:, Line.TAP] == 0, 1.0, branch[:, Line.TAP])
    tap = ratio * np.exp(1j * np.radians(branch[:, Line.SHIFT]))
    return np.stack([own / ratio**2, -series / tap.conj(), -series / tap, own], axis=1)


def _branches(
    case: Case, ids: np.ndarray, live: Flags, report: list[str]
) -> tuple[tuple[Branch, ...], Reals]:
    """Those that are or can be closed, and their phase shifts."""
    two_ports = _two_ports_pu(case.branch)
    numbers = np.arange(1, len(two_ports) + 1)
    closed = case.branch[:, Line.BR_STATUS] == 1
    reached, valid = live[case.branch_buses].all(axis=1), np.isfinite(two_ports).all(axis=1)
    if len(overflowing := numbers[closed & ~valid]):
        raise refusal(f"row {overflowing[0]} of mpc.branch has a nearly zero impedance or tap.")
    kept = reached & valid
    ends = ids[case.branch_buses].tolist()
    branches = tuple(
        Branch(str(k + 1), ends[k][0], ends[k][1], tuple(two_ports[k].tolist()), bool(closed[k]))
        for k in np.flatnonzero(kept)
    )
    report += about_branches(branches, numbers[~reached], numbers[reached & ~valid])
    return branches, np.radians(case.branch[kept, Line.SHIFT])


def _first_guess(
    case: Case, kinds: Indices, online: Flags, ids: np.ndarray, report: list[str]
) -> Complexes:
    vm_pu = np.where(case.bus[:, Bus.VM] > 0, case.bus[:, Bus.VM], 1.0)
    regulating = np.flatnonzero(online & (kinds[case.gen_buses] != PQ))
    buses, set_points_pu = case.gen_buses[regulating], case.gen[regulating, Gen.VG]
    if len(unset := regulating[set_points_pu <= 0]):
        raise refusal(f"row {unset[0] + 1} of mpc.gen needs a positive voltage set point VG.")
    vm_pu[buses] = set_points_pu
    report += about(
        "Buses whose generators disagree on the voltage, where the last one's holds",
        ids[np.unique(buses[vm_pu[buses] != set_points_pu])],
    )
    return np.asarray(vm_pu * np.exp(1j * np.radians(case.bus[:, Bus.VA])))


def _unit(cells: Reals, row: int, is_reference: bool, base_mva: float) -> Unit:
    # Most files leave mBase at the system's base or at 100, whatever the machine.
    is_default = cells[Gen.MBASE] in (base_mva, 100.0)
    return Unit(
        row,
        dispatch_mw=np.nan if is_reference else float(cells[Gen.PG]),
        nameplate_mva=np.nan if is_default else float(cells[Gen.MBASE]),
        max_mw=float(cells[Gen.PMAX]),
        max_mvar=float(np.fmax(abs(cells[Gen.QMAX]), abs(cells[Gen.QMIN]))),
    )
