"""Lays out the memory in which a set of lanes works."""

import threading
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.elimination import Layout
from voltfold.models.grid.simulation.cpu.lanes import WIDTH
from voltfold.models.grid.simulation.cpu.records import (
    CURVE_TERMS,
    STAGES,
    EventTable,
    Fixed,
    Law,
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
    sources: int
    states: int
    followed: int
    signals: int
    features: int  # of each source
    own_numbers: int

    @classmethod
    def of(
        cls, layout: Layout, fixed: Fixed, law: Law, events: EventTable, out: Traces
    ) -> "_Sizes":
        sources, states = len(fixed.source_position), len(fixed.rest_state)
        return cls(
            buses=len(layout.row),
            solved=layout.solved,
            links=len(layout.later),
            entries=len(layout.entry_order),
            loaded=len(fixed.loaded),
            sources=sources,
            states=states,
            followed=states if out.sources.shape[1] else 2 * sources,
            signals=len(fixed.signal_limits),
            features=law.output_weights.shape[2],
            own_numbers=events.own_numbers.shape[1],
        )


def new_workspace(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    events: EventTable,
    out: Traces,
    zeros: Callable[[int], Reals],
) -> tuple[Solver, Stepper]:
    return _laid_out(_Sizes.of(layout, fixed, law, events, out), zeros)[1]


def threads_workspace(
    layout: Layout, fixed: Fixed, law: Law, events: EventTable, out: Traces
) -> tuple[Solver, Stepper]:
    """As good as new, and this thread's until it asks again.

    Laying one out takes a tenth as long as a small grid's rollout, so small ones are kept.
    """
    sizes = _Sizes.of(layout, fixed, law, events, out)
    if getattr(_kept, "sizes", None) == sizes:
        _kept.memory.fill(0)
        return cast(tuple[Solver, Stepper], _kept.workspace)
    memory, workspace = _laid_out(sizes, aligned_zeros)
    if memory.nbytes <= LARGEST_KEPT_BYTES:
        _kept.sizes, _kept.memory, _kept.workspace = sizes, memory, workspace
    return workspace


def _laid_out(sizes: _Sizes, zeros: Callable[[int], Reals]) -> tuple[Reals, tuple[Solver, Stepper]]:
    buses, solved, links, entries, loaded, sources, states, followed, *_ = sizes
    window = max(SHORTEST_WINDOW, min(LONGEST_WINDOW, WINDOW_BUSES // buses))
    dense_output = max(1, followed + 2 * loaded)  # the kernel divides by it
    table = {
        "admittance": entries,
        **dict.fromkeys(("load_power", "load_current", "load_impedance", "at_zero_volts"), buses),
        "source_state": sources,
    }
    complexes = {
        "table": sum(table.values()),
        "blocks": 2 * (solved + 2 * links),
        "curve": CURVE_TERMS * followed // 2,
        **dict.fromkeys(("source_shunt", "v", "point"), buses),
        **dict.fromkeys(("per_pivot", "drive", "applied", "change", "saved"), solved),
        **dict.fromkeys(("lower", "upper"), links),
        "source_gain": sources,
        **dict.fromkeys(("power_gain", "current_gain"), loaded),
        **dict.fromkeys(
            ("compensation", "residual", "compensation_after", "compensation_before"), loaded
        ),
    }
    rows = {
        **{name: 1 for name in Solver._fields + Stepper._fields if name not in table},
        **{name: 2 * count for name, count in complexes.items()},
        **dict.fromkeys(("state", "trial"), states),
        **dict.fromkeys(("lowest", "highest", "left_range_s"), sizes.signals),
        "slopes": STAGES * states,
        "free": buses,
        "pivot_size": loaded,
        "features": sources * sizes.features,
        "per_magnitude": sources,
        "own_numbers": sizes.own_numbers,
        "dense_output": dense_output,
        "buffer": window * dense_output,
    }
    memory = zeros(sum(rows.values()))
    arrays = _slices(memory, rows)
    for name, count in complexes.items():
        arrays[name] = arrays[name].reshape(count, 2, arrays[name].shape[1])
    arrays |= _slices(arrays["table"], table)
    arrays["emf"] = arrays["trial"][: 2 * sources].reshape(sources, 2, arrays["trial"].shape[1])
    return memory, (Solver(*map(arrays.pop, Solver._fields)), Stepper(**arrays))


def _slices(array: Reals, rows: dict[str, int]) -> dict[str, Any]:
    spans = pairwise(accumulate(rows.values(), initial=0))
    return {name: array[start:end] for name, (start, end) in zip(rows, spans, strict=True)}
