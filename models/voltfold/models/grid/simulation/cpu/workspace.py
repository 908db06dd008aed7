"""Lays out the memory in which a set of lanes works."""

import threading
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.equations import OUTPUTS, TERMINAL_ROWS
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.records import (
    INTERPOLANT_TERMS,
    START,
    EventTable,
    Fixed,
    Solver,
    Stepper,
)
from voltfold.models.grid.simulation.cpu.kernels.vectors import DOUBLES, Vector
from voltfold.models.grid.simulation.recycling import recycled_empty
from voltfold.models.grid.simulation.traces import Traces

# Lanes wait for each other once in a window of samples. On a large grid, a short one saves memory.
LONGEST_WINDOW, SHORTEST_WINDOW, WINDOW_ROWS = 32, 4, 2**19
LARGEST_KEPT_BYTES, MOST_KEPT = 2**22, 2
# In single precision too, these stay double. A short branch's admittance would round off a load's.
_ALWAYS_DOUBLE = {
    *("table", "free", "unit_gain", "source_shunt", "blocks", "point", "change", "saved"),
    *("per_pivot", "sweep_count", *Stepper._fields[Stepper._fields.index("time_s") :]),
}

_kept = threading.local()


def aligned_zeros(rows: int, width: int = DOUBLES.width) -> Reals:
    """(rows, width), starting on a cache line."""
    (raw := recycled_empty((rows * width + 8,), float)).fill(0)
    skip = -raw.ctypes.data % 64 // 8
    return raw[skip : skip + rows * width].reshape(rows, width)


class _Sizes(NamedTuple):
    """All that a workspace's shape depends on."""

    buses: int
    solved: int
    links: int
    entries: int
    loaded: int
    units: int
    states: int
    followed: int  # the states that a sample needs
    signals: int
    constants: int
    forward_links: int
    stages: int

    @classmethod
    def of(cls, layout: Layout, fixed: Fixed, events: EventTable, out: Traces) -> "_Sizes":
        states = events.states.shape[1]
        return cls(
            buses=len(layout.row),
            solved=layout.solved,
            links=len(layout.later),
            entries=len(layout.entry_order),
            loaded=len(fixed.loaded),
            units=len(fixed.unit_position),
            states=states,
            followed=states if out.units.shape[1] else fixed.emf_states,
            signals=len(fixed.signal_limits),
            constants=events.constants.shape[1],
            forward_links=len(fixed.sweeps.forward.column),
            stages=len(fixed.method.stage_weights),
        )


def new_workspace(
    layout: Layout,
    fixed: Fixed,
    events: EventTable,
    out: Traces,
    zeros: Callable[[int], Reals],
) -> tuple[Solver, Stepper]:
    return _laid_out(_Sizes.of(layout, fixed, events, out), zeros, 64)[1]


def threads_workspace(
    layout: Layout, fixed: Fixed, events: EventTable, out: Traces, vector: Vector
) -> tuple[Solver, Stepper]:
    """As good as new, and this thread's until it asks again.

    Laying one out takes a tenth as long as a small grid's rollout, so small ones are kept.
    """
    sizes, kept = _Sizes.of(layout, fixed, events, out), vars(_kept).setdefault("workspaces", {})
    if (key := (sizes, vector)) in kept:
        memory, workspace = kept[key]
        memory.fill(0)
        return cast(tuple[Solver, Stepper], workspace)
    memory, workspace = _laid_out(sizes, partial(aligned_zeros, width=vector.width), vector.bits)
    if memory.nbytes <= LARGEST_KEPT_BYTES:
        if len(kept) == MOST_KEPT:
            del kept[next(iter(kept))]
        kept[key] = memory, workspace
    return workspace


def _laid_out(
    sizes: _Sizes, zeros: Callable[[int], Reals], bits: int
) -> tuple[Reals, tuple[Solver, Stepper]]:
    buses, solved, links, entries, loaded, units, states, followed, *_ = sizes
    dense_output = max(1, followed + 2 * loaded)  # the kernel divides by it
    # From the buses, since the loaded ones depend on the batch and a result must not.
    window = max(SHORTEST_WINDOW, min(LONGEST_WINDOW, WINDOW_ROWS // (followed + 2 * buses)))
    table = {
        "admittance": entries,
        **dict.fromkeys(("load_power", "load_current", "load_impedance", "at_zero_volts"), buses),
        "equilibrium_voltage": buses,
        "unit_state": units,
    }
    complexes = {
        "table": sum(table.values()),
        "blocks": 2 * (solved + 2 * links),
        "interpolant": INTERPOLANT_TERMS * followed // 2,
        **dict.fromkeys(("source_shunt", "v", "point"), buses),
        **dict.fromkeys(("per_pivot", "drive", "applied", "change", "saved"), solved),
        "lower": sizes.forward_links,
        "upper": links,
        **dict.fromkeys(("unit_gain", "emf_gain", "equilibrium_emf", "last_turn"), units),
        **dict.fromkeys(("power_gain", "current_gain"), loaded),
        **dict.fromkeys(("compensation", "residual", "compensation_before"), loaded),
        "compensations": (START + sizes.stages) * loaded,
    }
    rows = {
        **{name: 1 for name in Solver._fields + Stepper._fields if name not in table},
        **{name: 2 * count for name, count in complexes.items()},
        **dict.fromkeys(("state", "equilibrium", "trial"), states),
        **dict.fromkeys(("signals", "lowest", "highest", "left_range_s"), sizes.signals),
        "slopes": sizes.stages * states,
        "weights": sizes.stages,
        "turn_rad": units,
        "free": buses,
        **dict.fromkeys(("pivot_size", "equilibrium_per_vm"), loaded),
        "constants": sizes.constants,
        "emf": 2 * units,
        "terminals": TERMINAL_ROWS * units,
        "outputs": OUTPUTS * units,
        "dense_output": dense_output,
        "buffer": window * dense_output,
    }
    singles = {name: rows[name] for name in rows.keys() - _ALWAYS_DOUBLE if bits == 32}
    rows |= {name: (count + 1) // 2 for name, count in singles.items()}
    memory = zeros(sum(rows.values()))
    arrays = _slices(memory, rows)
    for name, count in singles.items():
        arrays[name] = arrays[name].view(np.float32).reshape(-1, memory.shape[1])[:count]
    for name, count in complexes.items():
        arrays[name] = arrays[name].reshape(count, 2, arrays[name].shape[1])
    arrays |= _slices(arrays["table"], table)
    work = Stepper(*(arrays[name] for name in Stepper._fields))
    arrays["emf"] = work.emf.reshape(units, 2, work.emf.shape[1])
    return memory, (Solver(*(arrays[name] for name in Solver._fields)), work)


def _slices(array: Reals, rows: dict[str, int]) -> dict[str, Any]:
    spans = pairwise(accumulate(rows.values(), initial=0))
    return {name: array[start:end] for name, (start, end) in zip(rows, spans, strict=True)}
