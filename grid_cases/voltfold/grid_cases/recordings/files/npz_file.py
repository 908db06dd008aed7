"""Runs in an npz file. A reply of /v1/simulations has this layout, but for the events."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.quiet import quiet
from voltfold.grid_cases.recordings.files.archive import Entry
from voltfold.grid_cases.recordings.files.events_file import EventsByRun, read_events
from voltfold.grid_cases.recordings.recording import Recording, base_kv, blanked, recorded_rows
from voltfold.grid_cases.wording import some_of

MAX_RUNS = 20_000
POWERS = "p_mw", "q_mvar"
LAYOUT = "voltages (complex; run, time, bus), time_s (time, or run by time) and bus_ids"


def read_npz(
    entries: Sequence[Entry], events: EventsByRun | None, grid: Grid, notes: list[str]
) -> Iterator[Recording]:
    """`events` stands in for the file's own. Adds to `notes` what it leaves out."""
    arrays = {entry.path.stem: entry for entry in entries}
    key = "voltages_kv" if "voltages_kv" in arrays and "voltages" not in arrays else "voltages"
    voltages = _array(arrays, key, "c")
    shape, voltages = voltages.shape, voltages[None] if voltages.ndim == 2 else voltages
    if voltages.ndim != 3 or not voltages.size or len(voltages) > MAX_RUNS:
        raise InputError(
            key,
            f"is {voltages.shape}; it must be (run, time, bus), of 1 to {MAX_RUNS:,} runs.",
        )
    runs, frames, buses = voltages.shape
    time_s = _array(arrays, "time_s", "fiu", (frames,), (runs, frames))
    bus_ids = _labels(arrays, "bus_ids", buses)
    chosen = recorded_rows(grid, bus_ids)
    position = {bus: index for index, bus in enumerate(bus_ids)}
    rows, columns = list(chosen), [position[bus] for bus in chosen.values()]
    bases = np.array([base_kv(grid, b, key) if key != "voltages" else 1 for b in chosen.values()])
    powers = [_array(arrays, k, "fiu", shape) for k in POWERS] if arrays.keys() >= {*POWERS} else []

    def by_row(values: NDArray[Any]) -> Complexes:
        filled = np.full((frames, grid.size), np.nan, dtype=complex)
        filled[:, rows] = blanked(values[:, columns].astype(complex))
        return filled

    names = _labels(arrays, "names", runs) if "names" in arrays else list(map(str, range(runs)))
    events = _events(arrays, events, names)
    starts = _starts(arrays, events, names)
    status = _array(arrays, "status", "U", (runs,)) if "status" in arrays else np.full(runs, "ok")
    if stopped := [name for name, each in zip(names, status, strict=True) if each != "ok"]:
        notes.append(f"Run {some_of(stopped)} is left out: its status is not ok.")
    for index in np.flatnonzero(status == "ok"):
        with np.errstate(all="ignore"):  # what double precision cannot hold is no value either
            clock_s = blanked(np.broadcast_to(time_s, (runs, frames))[index].astype(float))
            values = by_row(voltages[index])
            values[:, rows] /= bases
            parts = [by_row(each.reshape(voltages.shape)[index]) for each in powers]
        kept = ~(np.isnan(clock_s) & np.isnan(values).all(axis=1))  # a shorter run is padded
        mva = (parts[0] + 1j * parts[1])[kept][:, grid.source_rows] if parts else None
        yield Recording(
            names[index] if "names" in arrays else f"run {index}",
            clock_s[kept],
            values[kept],
            1 + np.flatnonzero(kept),
            events[names[index]].events,
            from_voltfold="max_residual_pu" in arrays,
            powers_pu=None if mva is None else mva / grid.base_mva,
            snapshot=starts[index],
            contents=f"Its bus_ids are {some_of(bus[:20] for bus in bus_ids)}.",
        )


def _starts(arrays: dict[str, Entry], events: EventsByRun, names: list[str]) -> list[str | None]:
    """Each run's snapshot. An empty name stands for the grid's own operating point."""
    listed = [events[name].snapshot for name in names]
    if "snapshots" not in arrays:
        return listed
    given = _array(arrays, "snapshots", "U", (len(names),), ())
    own = [each[:200] for each in np.broadcast_to(given, len(names)).tolist()]
    for name, one, other in zip(names, own, listed, strict=True):
        if one and other and one != other:
            raise InputError(
                "snapshots", f"has {one!r} for run {name}, and the events have {other!r}; keep one."
            )
    return [one or other for one, other in zip(own, listed, strict=True)]


def _events(arrays: dict[str, Entry], given: EventsByRun | None, names: list[str]) -> EventsByRun:
    if given is None and "events" not in arrays:
        raise InputError(
            "events",
            "is required with this npz: JSON with one list of events per run, or the body of the"
            " simulation request. Send it beside the file, or store it in the file as a string.",
        )
    if given is None:
        text = _array(arrays, "events", "US", (), (1,)).item()
        given = read_events(text.encode(errors="replace") if isinstance(text, str) else text)
    if given.keys() == set(names):
        return given
    # Runs without names take a study's export in its order. Other numbers may be miscounted.
    is_named = "names" not in arrays and not any(key.isdecimal() for key in given)
    if len(given) == len(names) and (is_named or list(given) == list(map(str, range(len(names))))):
        return dict(zip(names, given.values(), strict=True))
    raise InputError(
        "events",
        f"must have one list for each of the {len(names)} runs ({some_of(names)}), in order or by"
        f" name; it has {len(given)} ({some_of(given)}).",
    )


def _labels(arrays: dict[str, Entry], key: str, count: int) -> list[str]:
    labels = [label[:200] for label in _array(arrays, key, "Uiu", (count,)).astype(str).tolist()]
    if len(set(labels)) < count:
        raise InputError(key, "holds the same entry twice.")
    return labels


def _array(
    arrays: dict[str, Entry], key: str, kinds: str, *shapes: tuple[int, ...]
) -> NDArray[Any]:
    if key not in arrays:
        raise InputError(key, f"is not in the npz, which must hold {LAYOUT}.")
    content = arrays[key].read()
    try:
        with quiet():
            array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        if array.dtype.kind == "U":  # NumPy takes any four bytes for a character
            array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    except Exception:  # the header is Python source, so a bad one fails in any way
        raise InputError(
            key, "is damaged, or holds Python objects, which are never loaded; save plain arrays."
        ) from None
    if array.dtype.kind not in kinds:
        wanted = {"c": "complex numbers", "f": "real numbers", "U": "strings"}[kinds[0]]
        raise InputError(key, f"holds {array.dtype}; it must hold {wanted}.")
    if shapes and array.shape not in shapes:
        raise InputError(key, f"is {array.shape}; it must be {' or '.join(map(str, shapes))}.")
    return np.asarray(array)
