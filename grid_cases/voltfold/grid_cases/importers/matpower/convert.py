"""From MATPOWER's tables to a grid, by MATPOWER's own conventions."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.importers.matpower.case import Case
from voltfold.grid_cases.importers.matpower.columns import (
    BASE_KV,
    ISOLATED,
    PQ,
    PV,
    REF,
    Bus,
    Dc,
    Gen,
    Line,
)
from voltfold.grid_cases.importers.matpower.other_loads import OtherLoads, dispatchable
from voltfold.grid_cases.importers.matpower.switches import merged
from voltfold.grid_cases.importers.messages import about, about_branches, no_power_flow, refusal
from voltfold.grid_cases.importers.options import ASSUMED_FREQUENCY_HZ
from voltfold.grid_cases.importers.ratings import Unit
from voltfold.grid_cases.importers.validation import finish
from voltfold.grid_cases.network.elements import Branch, BusLabel, DcLine, stated_ratings
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import connected
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.network.power_flow import Controls, upper_solution


def grid_from_case(case: Case, name: str, frequency_hz: float | None) -> Grid:
    ids = _ids(case.bus[:, Bus.BUS_I])
    report: list[str] = []
    case, first = merged(case, report)
    in_service = case.gen[:, Gen.GEN_STATUS] > 0
    running = in_service & ~dispatchable(case.gen)
    has_unit = np.isin(np.arange(len(ids)), case.gen_buses[running])
    slacks = _slacks(case, has_unit, ids, report)
    live = _energised(case, slacks)
    reached = live[case.gen_buses]
    report += about("Buses dropped as isolated or cut off from every slack", ids[~live[first]])
    report += about("Generators dropped as offline, by row", np.flatnonzero(~in_service) + 1)
    report += about(
        "Generators dropped with their buses, by row", np.flatnonzero(in_service & ~reached) + 1
    )
    online, others = running & reached, OtherLoads.of(case, live, report)
    kinds = _bus_kinds(case, slacks, has_unit, others, ids, report)
    branches = _branches(case, live, report)
    first_guess = _first_guess(case, kinds, online, others, ids, report)
    report += about("Fields that were not used", case.unused_fields)
    report.append("Reactive limits are not enforced.")
    if frequency_hz is None:
        report.append(f"The file states no frequency; {ASSUMED_FREQUENCY_HZ:g} Hz is assumed.")

    bus, gen, rows = case.bus[live], case.gen[online], np.cumsum(live) - 1
    demand_pu = _complex_pu(case, bus[:, Bus.PD], bus[:, Bus.QD])
    np.add.at(demand_pu, rows[others.buses], others.drawn_pu)
    network = Grid(
        name=name,
        base_mva=case.base_mva,
        frequency_hz=float(frequency_hz or ASSUMED_FREQUENCY_HZ),
        bus_ids=tuple(ids[live].tolist()),
        bus_rows=dict(
            zip(ids[live[first]].tolist(), rows[first[live[first]]].tolist(), strict=True)
        ),
        branches=branches,
        shunts_pu=_complex_pu(case, bus[:, Bus.GS], bus[:, Bus.BS]),
        loads=Loads.constant_power(demand_pu, break_pu=0.0),
        sources=(),
        slacks=(),
        operating_point=first_guess[live],
        report=tuple(report),
        frequency_assumed=frequency_hz is None,
        bus_labels={ids[k].item(): _label(case, k) for k in np.flatnonzero(live[first]).tolist()},
        table_rows={
            "bus": tuple(ids.tolist()),
            "gen": tuple(np.where(online, ids[case.gen_buses], "").tolist()),
        },
    )
    unit_rows = rows[case.gen_buses[online]]
    scheduled_pu = np.zeros_like(demand_pu)
    np.add.at(scheduled_pu, unit_rows, _complex_pu(case, gen[:, Gen.PG], gen[:, Gen.QG]))
    voltages = _solved_voltages(network, kinds[live], scheduled_pu)
    units = [
        _unit(cells, row, kind == REF, case.base_mva)
        for cells, row, kind in zip(gen, unit_rows.tolist(), kinds[live][unit_rows], strict=True)
    ]
    solved = network.changed(operating_point=voltages)
    return finish(_with_solved_loads(solved, case, others, rows, (kinds == PV) & ~has_unit), units)


def _solved_voltages(grid: Grid, kinds: Indices, scheduled_pu: Complexes) -> Complexes:
    """The grid's operating point holds the set points and the first guess."""
    controls = Controls.local(grid.size, np.flatnonzero(kinds == REF), np.flatnonzero(kinds == PV))
    if (voltages := upper_solution(grid, grid.operating_point, scheduled_pu, controls)) is None:
        raise no_power_flow(
            scheduled_pu.real.sum() * grid.base_mva,
            grid.loads.power_pu.real.sum() * grid.base_mva,
            "Check that the grid can carry its load and dispatch, that impedances are per unit and "
            "powers in MW, and that the file is not truncated before lines that convert them.",
        )
    return voltages


def _with_solved_loads(
    grid: Grid, case: Case, others: OtherLoads, rows: Indices, held_by_load: Flags
) -> Grid:
    """A load that held its bus's voltage keeps the reactive power that this took."""
    holding = others.regulating[held_by_load[others.buses[others.regulating]]]
    at = rows[others.buses[holding]]
    supplied_pu = 1j * generation_pu(grid.admittance, grid.loads, grid.operating_point)[at].imag
    demand_pu, drawn_pu = grid.loads.power_pu.copy(), others.drawn_pu.copy()
    demand_pu[at] -= supplied_pu
    drawn_pu[holding] -= supplied_pu
    ends, drawn = _ids(case.dcline[:, [Dc.F_BUS, Dc.T_BUS]]).tolist(), drawn_pu.tolist()
    dc_lines = tuple(
        DcLine(f"dcline:{row + 1}", tuple(ends[row]), (drawn[2 * k], drawn[2 * k + 1]))
        for k, row in enumerate(others.dc_lines.tolist())
    )
    return grid.changed(loads=replace(grid.loads, power_pu=demand_pu), dc_lines=dc_lines)


def _label(case: Case, row: int) -> BusLabel:
    cells = case.bus[row].tolist()
    base_kv = cells[BASE_KV] if len(cells) > BASE_KV else 0
    return BusLabel.of(case.bus_names[row], base_kv, cells[Bus.BUS_AREA])


def _ids(numbers: Reals) -> np.ndarray:
    return numbers.astype(np.int64).astype(str)


def _complex_pu(case: Case, mw: Reals, mvar: Reals) -> Complexes:
    return np.asarray((mw + 1j * mvar) / case.base_mva)


def _slacks(case: Case, has_unit: Flags, ids: np.ndarray, report: list[str]) -> Flags:
    slacks, pv = (has_unit & (case.bus[:, Bus.BUS_TYPE] == kind) for kind in (REF, PV))
    if not slacks.any():
        if not pv.any():
            raise refusal(
                "the case has no slack (reference) bus with a generator in service, and no PV bus "
                "to stand in. Give one generator's bus type 3, and that generator status 1."
            )
        slacks[pv.argmax()] = True
        report.append(f"The first PV bus, {ids[pv.argmax()]}, stands in as the slack.")
    return np.asarray(slacks)


def _bus_kinds(
    case: Case,
    slacks: Flags,
    has_unit: Flags,
    others: OtherLoads,
    ids: np.ndarray,
    report: list[str],
) -> Indices:
    """As solved: a bus holds its voltage only while something online there can."""
    stated = case.bus[:, Bus.BUS_TYPE]
    holds, able = np.isin(stated, (PV, REF)), has_unit.copy()
    able[others.buses[others.regulating]] = True
    holds[others.converter_buses] = True
    report += about(
        "PV or slack buses with no generator online, taken as load buses", ids[holds & ~able]
    )
    report += about(
        "PQ buses whose generators start at their stated P and Q",
        ids[has_unit & ~holds & (stated == PQ)],
    )
    return np.select([slacks, holds & able], [REF, PV], PQ)


def _energised(case: Case, slacks: Flags) -> Flags:
    usable = (case.bus[:, Bus.BUS_TYPE] != ISOLATED)[case.branch_buses].all(axis=1)
    ends = case.branch_buses[usable & (case.branch[:, Line.BR_STATUS] == 1)]
    islands = connected(len(slacks), ends)
    return np.isin(islands, islands[slacks])


def _two_ports_pu(branch: Reals) -> Complexes:
    """(branch, 4) a pi section behind an ideal transformer at the from end."""
    series = 1 / (branch[:, Line.BR_R] + 1j * branch[:, Line.BR_X])
    own = series + 0.5j * branch[:, Line.BR_B]
    ratio = np.where(branch[:, Line.TAP] == 0, 1.0, branch[:, Line.TAP])
    tap = ratio * np.exp(1j * np.radians(branch[:, Line.SHIFT]))
    return np.stack([own / ratio**2, -series / tap.conj(), -series / tap, own], axis=1)


def _branches(case: Case, live: Flags, report: list[str]) -> tuple[Branch, ...]:
    """Those that are or can be closed."""
    two_ports = _two_ports_pu(case.branch)
    numbers = np.arange(1, len(two_ports) + 1)
    closed = case.branch[:, Line.BR_STATUS] == 1
    reached, valid = live[case.branch_buses].all(axis=1), np.isfinite(two_ports).all(axis=1)
    if len(overflowing := numbers[closed & ~valid]):
        raise refusal(f"row {overflowing[0]} of mpc.branch has a nearly zero impedance or tap.")
    kept = reached & valid
    ends = _ids(case.branch[:, [Line.F_BUS, Line.T_BUS]]).tolist()
    ratings_mva = case.branch[:, [Line.RATE_A, Line.RATE_B, Line.RATE_C]].tolist()
    branches = tuple(
        Branch(
            str(k + 1),
            ends[k][0],
            ends[k][1],
            tuple(two_ports[k].tolist()),
            bool(closed[k]),
            ratings_mva=stated_ratings(ratings_mva[k]),
        )
        for k in np.flatnonzero(kept)
    )
    report += about_branches(branches, numbers[~reached], numbers[reached & ~valid])
    return branches


def _first_guess(
    case: Case,
    kinds: Indices,
    online: Flags,
    others: OtherLoads,
    ids: np.ndarray,
    report: list[str],
) -> Complexes:
    vm_pu = np.where(case.bus[:, Bus.VM] > 0, case.bus[:, Bus.VM], 1.0)
    holding = others.regulating[kinds[others.buses[others.regulating]] != PQ]
    vm_pu[others.buses[holding]] = others.vm_pu[holding]  # unless a generator is there too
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
