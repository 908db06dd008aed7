"""What all kinds of snapshot share: their loads, their units' outputs, and the last check."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals, from_parts
from voltfold.grid_cases.devices.unit import Plant, units_of
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.wording import some_of

NO_LOAD_PU = 1e-12


def with_demand(grid: Grid, snapshot: Grid, demand_pu: Complexes) -> Grid:
    """Its loads draw this at its voltages, and follow the voltage as the grid's do.

    A bus that has no load in the grid takes the shares of all loads together.
    """
    loads, exponents = grid.loads, np.arange(3)[:, None]
    parts = np.array([loads.power_pu - grid.converters_pu, loads.current_pu, loads.impedance_pu])
    parts *= np.abs(grid.live_voltages) ** exponents
    per_scale = np.abs(snapshot.live_voltages) ** -exponents
    p, q = _divided(parts.real, demand_pu.real), _divided(parts.imag, demand_pu.imag)
    power, current, impedance = map(from_parts, p * per_scale, q * per_scale)
    power += snapshot.converters_pu
    return snapshot.changed(loads=Loads(power, current, impedance, loads.break_pu))


def _divided(parts: Reals, totals: Reals) -> Reals:
    """(3, bus) that add up to `totals`. Parts may differ in sign, so only the change is shared."""
    sizes = np.where(np.abs(parts) > NO_LOAD_PU, np.abs(parts), 0)
    overall = sizes.sum(axis=1, keepdims=True) if sizes.any() else np.c_[[1.0, 0.0, 0.0]]
    sizes = np.where(sizes.any(axis=0), sizes, overall)
    divided = parts + (totals - parts.sum(axis=0)) * sizes / sizes.sum(axis=0)
    return np.where(np.abs(totals) > NO_LOAD_PU, divided * (sizes > 0), 0.0)


def unit_outputs_mva(grid: Grid, index: int) -> dict[str, complex]:
    """Of a source's units, by id."""
    source, source_mva = grid.sources[index], grid.source_power_pu[index] * grid.base_mva
    units = units_of(source.bus, source.rating_pu, source.device)
    return {unit.id: complex(unit.power_mva(source_mva)) for unit in units}


def running_outputs_mva(grid: Grid, index: int) -> dict[str, complex]:
    """The same, of those in service."""
    outputs_mva = unit_outputs_mva(grid, index)
    return {id: outputs_mva[id] for id in grid.sources[index].running_shares}


def with_outputs(source: Source, outputs_mva: Mapping[str, complex]) -> Source:
    """Units that `outputs_mva` lacks are out of service. The others share any rest by rating."""
    out = tuple(id for id in source.unit_shares if id not in outputs_mva)
    if not isinstance(source.device, Plant) or not outputs_mva:
        return replace(source, units_out=out)
    units = {
        id: unit.model_copy(
            update={
                "power_share": unit.rating_share * (id in outputs_mva),
                "p_mw": outputs_mva.get(id, 0j).real,
                "q_mvar": outputs_mva.get(id, 0j).imag,
            }
        )
        for id, unit in source.device.units.items()
    }
    return replace(source, device=source.device.model_copy(update={"units": units}), units_out=out)


def at_rest(snapshot: Grid, field: str) -> Grid:
    """With its load equations met to rounding."""
    loads, vm_pu = snapshot.loads, np.abs(snapshot.operating_point)
    if len(low := loads.rows_below_break(vm_pu)):
        raise InputError(
            field,
            f"the load at bus {some_of(snapshot.bus_ids[row] for row in low)} is at as little as"
            f" {vm_pu[low].min():.3f} pu, below the grid's load_break_pu of {loads.break_pu:g}."
            " That is a voltage collapse, and no operating point.",
        )
    try:
        return solve_power_flow(snapshot)
    except InputError:
        raise InputError(field, "no voltages near these meet the load equations.") from None


def about_changes(grid: Grid, snapshot: Grid) -> list[str]:
    """For a snapshot's report."""
    was, now = grid.in_service, snapshot.in_service
    opened, closed = (
        (grid.branches[k].id for k in np.flatnonzero(each)) for each in (was & ~now, now & ~was)
    )
    dead = (snapshot.operating_point == 0) & (grid.operating_point != 0)
    overloaded = snapshot.source_power_pu.real > snapshot.ratings_pu * (1 + 1e-6)
    return [
        *about("Branches out of service", opened),
        *about("Branches in service that are open in the grid", closed),
        *about("Units out of service", units_out(snapshot)),
        *about("Buses that are not energised", (grid.bus_ids[row] for row in dead.nonzero()[0])),
        *about(
            "Sources whose active power is above their rating",
            (grid.sources[k].bus for k in overloaded.nonzero()[0]),
        ),
    ]


def units_out(snapshot: Grid) -> list[str]:
    """As `BUS:ID`."""
    return [
        unit.name
        for source in snapshot.sources
        if source.units_out
        for unit in units_of(source.bus, source.rating_pu, source.device)
        if unit.id in source.units_out
    ]
