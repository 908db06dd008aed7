"""Flattens a grid into the record that the kernels read."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices import DP, DQ, VOLTAGE_RATES
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.cpu.elimination import Layout, slots
from voltfold.models.grid.simulation.cpu.records import EventTable, Fixed, Law
from voltfold.models.grid.simulation.traces import residual_floor_pu
from voltfold.models.grid.surrogate.device_law import DeviceLaw

# Within a step the loads are solved only as far as the step's own error warrants: to this many
# times a state's allowed error, per unit of rating, and less for a source that reacts quickly.
MISMATCH_SHARE, QUICK_PER_S = 3.0, 15.0


def _power_scale(grid: Grid, law: Law, impedance_pu: Complexes) -> float:
    if not grid.sources:
        return MISMATCH_SHARE
    # Behind its impedance, a small source feels only the voltage that the larger ones set.
    usual_pu = np.median(grid.ratings_pu) * (impedance_pu != 0)
    sizes_pu = np.maximum(grid.ratings_pu, usual_pu)
    if len(law.kind):  # the simulator's steps are so fine that it has little to gain
        return float(sizes_pu.min(initial=1.0))
    slopes = DeviceLaw(impedance_pu, law.hidden_weights, law.output_weights).slopes
    reaction_per_s = np.abs(slopes[:, :, [DP, DQ]]).max(axis=(1, 2))
    shares = QUICK_PER_S / np.maximum(reaction_per_s, QUICK_PER_S / MISMATCH_SHARE)
    return float((shares * sizes_pu).min(initial=MISMATCH_SHARE))


def pack_grid(grid: Grid, layout: Layout, impedance_pu: Complexes, law: Law) -> Fixed:
    """Without what `for_events` adds."""
    sources, loads = len(grid.sources), grid.loads
    hidden_states = law.output_weights.shape[1] - VOLTAGE_RATES
    rest_voltage, emf = grid.operating_point[layout.row], grid.emf_pu(impedance_pu)
    hidden = sources * hidden_states
    source_at = np.full(grid.size, -1)
    source_at[layout.position[grid.source_rows]] = np.arange(sources)
    driven = (source_at >= 0) | (layout.entry_held < layout.entry_start[1:])
    held = impedance_pu == 0
    return Fixed(
        rest_voltage=rest_voltage,
        rest_per_vm=1 / np.maximum(np.abs(rest_voltage), loads.break_pu),
        load_break_pu=float(loads.break_pu),
        has_current_loads=bool(loads.current_pu.any()),
        mismatch_pu=2e-11 * max(1.0, float(np.abs(loads.power_pu).max()) / 50),
        rounding_pu=residual_floor_pu(grid),
        power_scale=_power_scale(grid, law, impedance_pu),
        hidden_states=hidden_states,
        driven=slots(np.flatnonzero(driven[: layout.solved])),
        source_at=source_at,
        source_position=slots(layout.position[grid.source_rows]),
        holds_bus=held,
        source_admittance=~held / np.where(held, 1, impedance_pu),
        per_rating=1 / grid.ratings_pu,
        rest_power=grid.source_power_pu / grid.ratings_pu,
        rest_vm=np.abs(grid.operating_point[grid.source_rows]),
        rest_emf=np.abs(emf),
        rest_state=np.r_[emf.view(float), np.zeros(hidden + hidden % 2)],
        signal_limits=np.zeros((0, 2)),
        has_load=np.zeros(0, dtype=bool),
        loaded=slots(np.zeros(0, dtype=np.int64)),
    )


def for_events(fixed: Fixed, layout: Layout, events: EventTable, signal_limits: Reals) -> Fixed:
    used = events.table != 0
    used[events.edit_slot] = True
    first, buses = len(layout.entry_order), len(layout.row)
    has_load = used[first : first + 3 * buses].reshape(3, buses).any(axis=0)
    loaded = slots(np.flatnonzero(has_load[: layout.solved]))
    return fixed._replace(signal_limits=signal_limits, has_load=has_load, loaded=loaded)
