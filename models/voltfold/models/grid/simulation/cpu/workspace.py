"""Lays out the memory in which a set of lanes works."""

import threading
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.equations import OUTPUTS, TERMINAL_ROWS
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.simulation.cpu.kernels.records import (
    INTERPOLANT_TERMS,
    STAGES,
    EventTable,
    Fixed,
    Solver,
    Stepper,
)
from voltfold.models.grid.simulation.traces import Traces

# Lanes wait for each other once in a window of samples. Large grids take so many steps between
# samples that a short window costs little time, and it saves memory.
LONGEST_WINDOW, SHORTEST_WINDOW, WINDOW_BUSES = 32, 2, 8192
LARGEST_KEPT_BYTES = 2**21

_kept = threading.local()


def aligned_zeros(rows: int) -> Reals:
    """(rows, WIDTH), starting on a cache line."""
    raw = np.zeros((rows + 1) * WIDTH)
    skip = -raw.ctypes.data % 64 // 8
    return raw[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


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
        )


def new_workspace(
    layout: Layout,
    fixed: Fixed,
    events: EventTable,
    out: Traces,
    zeros: Callable[[int], Reals],
) -> tuple[Solver, Stepper]:
    return _laid_out(_Sizes.of(layout, fixed, events, out), zeros)[1]


def threads_workspace(
    layout: Layout, fixed: Fixed, events: EventTable, out: Traces
) -> tuple[Solver, Stepper]:
    """As good as new, and this thread's until it asks again.

    Laying one out takes a tenth as long as a small grid's rollout, so small ones are kept.
    """
    sizes = _Sizes.of(layout, fixed, events, out)
    if getattr(_kept, "sizes", None) == sizes:
        _kept.memory.fill(0)
        return cast(tuple[Solver, Stepper], _kept.workspace)
    memory, workspace = _laid_out(sizes, aligned_zeros)
    if memory.nbytes <= LARGEST_KEPT_BYTES:
        _kept.sizes, _kept.memory, _kept.workspace = sizes, memory, workspace
    return workspace


def _laid_out(sizes: _Sizes, zeros: Callable[[int], Reals]) -> tuple[Reals, tuple[Solver, Stepper]]:
    buses, solved, links, entries, loaded, units, states, followed, *_ = sizes
    window = max(SHORTEST_WINDOW, min(LONGEST_WINDOW, WINDOW_BUSES // buses))
    dense_output = max(1, followed + 2 * loaded)  # the kernel divides by it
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
        **dict.fromkeys(("lower", "upper"), links),
        **dict.fromkeys(("unit_gain", "equilibrium_emf"), units),
        **dict.fromkeys(("power_gain", "current_gain"), loaded),
        **dict.fromkeys(
            ("compensation", "residual", "compensation_after", "compensation_before"), loaded
        ),
    }
    rows = {
        **{name: 1 for name in Solver._fields + Stepper._fields if name not in table},
        **{name: 2 * count for name, count in complexes.items()},
        **dict.fromkeys(("state", "equilibrium", "trial"), states),
        **dict.fromkeys(("signals", "lowest", "highest", "left_range_s"), sizes.signals),
        "slopes": STAGES * states,
        "free": buses,
        **dict.fromkeys(("pivot_size", "equilibrium_per_vm"), loaded),
        "constants": sizes.constants,
        "emf": 2 * units,
        "terminals": TERMINAL_ROWS * units,
        "outputs": OUTPUTS * units,
        "dense_output": dense_output,
        "buffer": window * dense_output,
    }
    memory = zeros(sum(rows.values()))
    arrays = _slices(memory, rows)
    for name, count in complexes.items():
        arrays[name] = arrays[name].reshape(count, 2, arrays[name].shape[1])
    arrays |= _slices(arrays["table"], table)
    work = Stepper(*(arrays[name] for name in Stepper._fields))
    arrays["emf"] = work.emf.reshape(units, 2, work.emf.shape[1])
    return memory, (Solver(*(arrays[name] for name in Solver._fields)), work)


def _slices(array: Reals, rows: dict[str, int]) -> dict[str, Any]:
    spans = pairwise(accumulate(rows.values(), initial=0))
    return {name: array[start:end] for name, (start, end) in zip(rows, spans, strict=True)}
