"""One dispatch that leads from an operating point to another, however many it took at first."""

from typing import Any

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.operating_point import unit_outputs_mva
from voltfold.grid_cases.snapshots.redispatching import scaled_shunts_pu, swing_sources

DECIMALS = 8
SAME_MVA, SAME_PU = 1e-5, 1e-9


def dispatch_name(grid: Grid, unit: UnitKey) -> str:
    """Its bus if it is alone there, or else `BUS:ID`."""
    source = grid.sources[unit[0]]
    is_alone = source.bus == source.grid_bus and len(grid.units_at(source.bus, None)) == 1
    return source.bus if is_alone else f"{source.grid_bus}:{unit[1]}"


def dispatch_between(grid: Grid, snapshot: Grid) -> Dispatch:
    """`snapshot` must have come from `grid` by dispatches. Its angles may come out turned."""
    loaded = np.abs(grid.demand_pu) > SAME_PU
    ratios = np.abs(snapshot.demand_pu[loaded] / grid.demand_pu[loaded])
    scale = round(float(np.median(ratios)), DECIMALS + 4) if loaded.any() else 1.0
    pairs = list(zip(grid.branches, snapshot.branches, strict=True))
    fields = {
        "load_scale": scale,
        "loads": _changes(grid, scale * grid.demand_pu, snapshot.demand_pu),
        "sources": _source_changes(grid, snapshot),
        "shunts": _changes(grid, scaled_shunts_pu(grid, scale).conj(), snapshot.shunts_pu.conj()),
        "tap_scale": {
            old.id: abs(old.admittance_pu[1] / new.admittance_pu[1])
            for old, new in pairs
            if old.admittance_pu != new.admittance_pu
        },
        "branches_out": [old.id for old, new in pairs if old.in_service > new.in_service],
        "branches_in": [old.id for old, new in pairs if old.in_service < new.in_service],
        "sources_out": [
            dispatch_name(grid, (k, id))
            for k, source in enumerate(snapshot.sources)
            for id in source.units_out
            if id not in grid.sources[k].units_out
        ],
    }
    usual = {"load_scale": 1.0}
    return Dispatch.model_validate(
        {k: v for k, v in fields.items() if v != usual.get(k, type(v)())}
    )


def _powers(mva: complex) -> dict[str, float]:
    return {"p_mw": round(mva.real, DECIMALS), "q_mvar": round(mva.imag, DECIMALS)}


def _changes(grid: Grid, old_pu: Complexes, new_pu: Complexes) -> dict[str, Any]:
    rows = np.flatnonzero(np.abs(new_pu - old_pu) * grid.base_mva > SAME_MVA)
    return {grid.bus_ids[row]: _powers(complex(new_pu[row]) * grid.base_mva) for row in rows}


def _source_changes(grid: Grid, snapshot: Grid) -> dict[str, Any]:
    swings, changes = swing_sources(snapshot), {}
    old_pu, new_pu = np.abs(grid.terminals.voltage), np.abs(snapshot.terminals.voltage)
    for k, source in enumerate(snapshot.sources):
        old, new = unit_outputs_mva(grid, k), unit_outputs_mva(snapshot, k)
        shares = source.running_shares
        moved = {id: new[id] - old[id] for id in shares}
        for id, share in shares.items():
            # A power flow divides what it finds for a bus by rating. Anything else must be stated.
            even = sum(moved.values()) * share / sum(shares.values())
            own = _powers(new[id])
            if all(abs(moved[other] - even * s / share) < SAME_MVA for other, s in shares.items()):
                del own["q_mvar"]
                if k in swings or abs(moved[id].real) < SAME_MVA:
                    del own["p_mw"]
                if abs(new_pu[k] - old_pu[k]) > SAME_PU:
                    own["vm_pu"] = round(float(new_pu[k]), DECIMALS + 4)
            if own:
                changes[dispatch_name(grid, (k, id))] = own
    return changes
