"""A set's runs as CSV files from fewer instruments, and from less perfect ones."""

import io
import json
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmarks.machine_sets import RecordedSet
from pydantic import TypeAdapter
from scipy.interpolate import make_interp_spline

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.events import Event
from voltfold.models.grid.training.playback.segments import samples_by_network


class Instruments(NamedTuple):
    """At the sources' buses only. Magnitudes are in kV."""

    terminals: bool = False  # they measure the units' power too
    frames_per_s: float | None = None  # by default, the set's own
    noise_pu: float = 0.0  # of each part of a voltage, and of a current on the unit's rating
    offset_hz: float = 0.0
    ratio_error: float = 0.0  # its standard deviation; each transformer has one, in all runs
    seed: int = 0

    def zipped(self, runs: RecordedSet) -> bytes:
        grid = import_grid("set", (runs.folder / "grid.m").read_bytes(), **runs.grid_options)
        file, events = io.BytesIO(), {f"run_{k}.csv": each for k, each in enumerate(runs.events)}
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("events.json", json.dumps(events))
            for name, table in zip(events, self._tables(grid, runs), strict=True):
                archive.writestr(name, table.to_csv(index=False, float_format="%.9g"))
        return file.getvalue()

    def _tables(self, grid: Grid, runs: RecordedSet) -> Iterator[pd.DataFrame]:
        rng, buses = np.random.default_rng(self.seed), [source.bus for source in grid.sources]
        ratios = 1 + self.ratio_error * rng.standard_normal((2, 1, len(buses)))
        order = [runs.bus_ids.tolist().index(bus) for bus in grid.bus_ids]
        for voltages, events in zip(runs.voltages, runs.events, strict=True):
            kept = np.isfinite(voltages[:, 0])
            parsed = TypeAdapter(tuple[Event, ...]).validate_python(events)
            run = Run("", runs.time_s[kept], voltages[kept][:, order].astype(complex), parsed)
            time_s, true = self._at_terminals(grid, run)
            real, imag = self.noise_pu * rng.standard_normal((2, *true.shape))
            noise = (real + 1j * imag) * np.array([np.ones(len(buses)), grid.ratings_pu])[:, None]
            v, i = true * ratios * np.exp(2j * np.pi * self.offset_hz * time_s)[:, None] + noise
            kv = np.abs(v) * [grid.bus_labels[bus].base_kv for bus in buses]
            signals = {"vm_kv": kv, "va_degree": np.angle(v, deg=True)}
            if self.terminals:
                mva = v * i.conj() * grid.base_mva
                signals |= {"p_mw": mva.real, "q_mvar": mva.imag}
            columns = {f"{n}_{b}": x[:, k] for n, x in signals.items() for k, b in enumerate(buses)}
            yield pd.DataFrame({"time_s": time_s, **columns})

    def _at_terminals(self, grid: Grid, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """The times, and (voltage or current, frame, source). Splines never cross an event."""
        time_s, parts, found = run.time_s, samples_by_network(grid, run), []
        if self.frames_per_s:
            time_s = np.arange(int(time_s[-1] * self.frames_per_s) + 1) / self.frames_per_s
        edges = np.searchsorted(time_s, [network.start_s for network, _ in parts[1:]])
        for (network, samples), own_s in zip(parts, np.split(time_s, edges), strict=True):
            degree = min(5, len(samples) - 1)
            v = make_interp_spline(run.time_s[samples], run.voltages[samples], degree)(own_s)
            power = generation_pu(network.admittance, network.loads, v)[:, grid.source_rows]
            found.append([v[:, grid.source_rows], np.conj(power / v[:, grid.source_rows])])
        return time_s, np.concatenate(found, axis=1)
