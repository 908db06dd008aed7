"""Lays out the memory in which a set of lanes works."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.lanes import WIDTH
from voltfold.models.grid.compiled.records import (
    CURVE_TERMS,
    STAGES,
    Fixed,
    Law,
    Script,
    Solver,
    Stepper,
)
from voltfold.models.grid.traces import Traces

# Lanes wait for each other once in a window of samples. Large grids take so many steps between
# samples that a short window costs little time, and it saves memory.
LONGEST_WINDOW, SHORTEST_WINDOW, WINDOW_BUSES = 32, 2, 8192


def aligned_zeros(rows: int) -> Reals:
    """(rows, WIDTH), starting on a cache line."""
    raw = np.zeros((rows + 1) * WIDTH)
    skip = -raw.ctypes.data % 64 // 8
    return raw[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


def new_workspace(
    layout: Layout,
    fixed: Fixed,
    law: Law,
    script: Script,
    out: Traces,
    zeros: Callable[[int], Reals] = aligned_zeros,
) -> tuple[Solver, Stepper]:
    buses, solved, links = len(layout.row), layout.solved, len(layout.later)
    loaded = len(fixed.loaded)
    entries, sources = len(layout.entry_order), len(fixed.source_position)
    states, signals = len(fixed.rest_state), len(fixed.signal_limits)
    followed = states if out.sources.shape[1] else 2 * sources
    window = max(SHORTEST_WINDOW, min(LONGEST_WINDOW, WINDOW_BUSES // buses))
    note = max(1, followed + 2 * loaded)  # the kernel divides by it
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
        **dict.fromkeys(("excess", "miss", "excess_after", "excess_before"), loaded),
    }
    rows = {
        **{name: 1 for name in Solver._fields + Stepper._fields if name not in table},
        **{name: 2 * count for name, count in complexes.items()},
        **dict.fromkeys(("state", "trial"), states),
        **dict.fromkeys(("lowest", "highest", "left_range_s"), signals),
        "slopes": STAGES * states,
        "free": buses,
        "pivot_size": loaded,
        "features": sources * law.output_weights.shape[2],
        "per_magnitude": sources,
        "own_numbers": script.own_numbers.shape[1],
        "note": note,
        "notes": window * note,
    }
    arrays = _slices(zeros(sum(rows.values())), rows)
    for name, count in complexes.items():
        arrays[name] = arrays[name].reshape(count, 2, arrays[name].shape[1])
    arrays |= _slices(arrays["table"], table)
    arrays["emf"] = arrays["trial"][: 2 * sources].reshape(sources, 2, arrays["trial"].shape[1])
    return Solver(*map(arrays.pop, Solver._fields)), Stepper(**arrays)


def _slices(array: Reals, rows: dict[str, int]) -> dict[str, Any]:
    spans = pairwise(accumulate(rows.values(), initial=0))
    return {name: array[start:end] for name, (start, end) in zip(rows, spans, strict=True)}
