"""Measured windows as users send them: in JSON, or as a recorder's file."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import FailFast

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.frames import in_order
from voltfold.grid_cases.recordings.recording import Recording, base_kv
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.estimation.window import LONGEST_S
from voltfold.service.inference.array_forms import (
    Entry,
    KilovoltSeries,
    Magnitude,
    Many,
    Matrices,
    Matrix,
    Series,
    check_lengths,
    check_rows,
    matrix_on,
)
from voltfold.service.inference.operating_points import AtSnapshot
from voltfold.service.limits import AtMost

Events = Annotated[tuple[Event, ...], FailFast(), AtMost(lambda limits: limits.events)]
TIME_OF_DAY_S = 1000.0  # a clock that starts later than this is no simulator's


class TerminalIn(Strict):
    """At one source's bus, with a value for each of `time_s`. Power is positive into the grid."""

    bus: str
    vm_pu: Annotated[list[Magnitude] | None, FailFast()] = None
    vm_kv: Annotated[list[Magnitude] | None, FailFast()] = None
    """Line to line, in place of `vm_pu`."""
    va_degree: Many[float]
    p_mw: Many[Entry]
    q_mvar: Many[Entry]

    def on(self, grid: Grid) -> tuple[Complexes, Indices, Complexes]:
        """The voltages, the row and the powers, as in a `Window`."""
        row = grid.source_rows[[grid.source_at(self.bus, "bus")]]
        if (self.vm_pu is None) == (self.vm_kv is None):
            raise InputError("vm_pu", "give either this or vm_kv.")
        vm_pu = np.array(self.vm_pu or self.vm_kv or [])
        if self.vm_kv is not None:
            vm_pu /= base_kv(grid, self.bus, "vm_kv")
        power_pu = (np.array(self.p_mw) + 1j * np.array(self.q_mvar)) / grid.base_mva
        return (vm_pu * np.exp(1j * np.radians(self.va_degree)))[:, None], row, power_pu[:, None]


class WindowIn(AtSnapshot):
    """From 2 to 60 s of measurements, at 25 Hz or more."""

    time_s: Many[float]
    """Rising, on any clock."""
    voltages: Series | None = None
    bus_ids: Annotated[list[str] | None, FailFast()] = None
    """Those of the columns of `voltages`, with every source's among them. By default the grid's."""
    terminal: TerminalIn | None = None
    """In place of `voltages`."""
    events: Events = ()
    """On the clock of `time_s`. Those from before its start are in force."""
    admittance: Matrix | None = None
    """In force before the events. By default the grid's own."""

    def on(self, grid: Grid, matrices: Matrices | None = None) -> Window:
        if (self.voltages is None) == (self.terminal is None):
            raise InputError("voltages", "give either these or one unit's terminal.")
        rows, power_pu, field = self._rows(grid), None, "terminal"
        try:
            if self.terminal is not None:
                check_lengths(self.terminal, len(self.time_s), "one for each of time_s")
                voltages, rows, power_pu = self.terminal.on(grid)
            elif self.voltages is not None:
                field, buses = "voltages", grid.bus_ids if self.bus_ids is None else self.bus_ids
                check_lengths(self.voltages, len(self.time_s), "a row for each of time_s")
                check_rows(self.voltages, len(buses))
                voltages = self.voltages.phasors()
                if isinstance(self.voltages, KilovoltSeries) and len(voltages):
                    voltages /= [base_kv(grid, bus, "vm_kv") for bus in buses]
            field = "admittance"
            matrix = matrix_on(grid, self.admittance, matrices)
        except InputError as error:
            raise error.within(field) from None
        window = Window(np.array(self.time_s), voltages, matrix, self.events, rows, power_pu)
        return _on_one_clock(window)

    def _rows(self, grid: Grid) -> Indices | None:
        if self.bus_ids is None:
            return None
        if self.terminal is not None:
            raise InputError("bus_ids", "goes with voltages; a terminal names its own bus.")
        rows = [grid.row_of(bus, f"bus_ids[{k}]") for k, bus in enumerate(self.bus_ids)]
        if len(set(rows)) < len(rows):
            raise InputError("bus_ids", "names a bus twice, or two that a switch joins.")
        return np.array(rows, dtype=np.int64)


class HistoryIn(WindowIn):
    refine: bool = True
    """Fit the model to the window, starting from the encoder's result."""


def window_of(recording: Recording, grid: Grid, events: tuple[Event, ...]) -> Window:
    """Of the terminals that have powers, unless the voltages tell of more sources."""
    recording = in_order(recording, [])
    rows = np.flatnonzero(np.isfinite(recording.voltages).any(axis=0))
    is_seen, power_pu = np.isin(grid.source_rows, rows), None
    if recording.powers_pu is not None:
        has_power = is_seen & np.isfinite(recording.powers_pu).any(axis=0)
        if has_power.all() or (has_power.any() and not is_seen.all()):
            rows, power_pu = grid.source_rows[has_power], recording.powers_pu[:, has_power]
    voltages = recording.voltages[:, rows]
    kept = np.isfinite(voltages if power_pu is None else voltages * power_pu).all(axis=1)
    power_pu = None if power_pu is None else power_pu[kept]
    return _on_one_clock(
        Window(recording.clock_s[kept], voltages[kept], None, events, rows, power_pu)
    )


def _on_one_clock(window: Window) -> Window:
    """Beside a time of day, events in the first minute count from the first sample."""
    times_s = [event.at_s for event in window.events]
    if (
        times_s
        and len(window.time_s)
        and window.time_s[0] > TIME_OF_DAY_S
        and max(times_s) <= LONGEST_S
    ):
        return replace(window, time_s=window.time_s - window.time_s[0])
    return window
