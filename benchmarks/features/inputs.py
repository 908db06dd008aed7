"""The files and the stored items that the features work on. Each is made when first asked for."""

import io
import json
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from benchmarks.machine_sets import RecordedSet

from voltfold.client import Client

Fields = dict[str, Any]


@dataclass(eq=False)
class Inputs:
    client: Client
    http: httpx.Client  # to the same server
    psse: Path
    matpower: Path
    recordings: Path
    scratch: Path

    def case(self, name: str) -> Fields:
        """The fields of its import. `recorded-NAME` is the grid of those recordings."""
        if name.startswith("recorded-"):
            folder = self.recordings / name.removeprefix("recorded-")
            return {"file": folder / "grid.m", "frequency_hz": 60, "load_model": "impedance"}
        if name.startswith("case"):
            return {"file": self.matpower / f"{name}.m"}
        return {"file": self.psse / f"{name}.raw", "dyr": self.psse / f"{name}.dyr"}

    def grid(self, name: str) -> str:
        if name not in self.client.grids():
            fields = self.case(name)
            self.client.add_grid(name, fields.pop("file"), **fields)
        return name

    def snapshot(self, grid: str) -> Fields:
        return {"grid": self.grid(grid), "file": self.case(grid)["file"]}

    def runs(self, name: str) -> Fields:
        return {"grid": self.grid(f"recorded-{name}"), "file": self.recordings / name / "runs.npz"}

    def dataset(self, name: str) -> Fields:
        runs = self.runs(name)
        if name not in self.client.datasets():
            self.client.add_dataset(name, runs["file"], grid=runs["grid"])
        return {"grid": runs["grid"], "dataset": name}

    def augmentation(self, grid: str, runs: int | None = None) -> Fields:
        return {"grid": self.grid(grid)} | ({"runs": runs} if runs else {})

    @cache  # noqa: B019 (there is one for the whole benchmark)
    def model(self, grid: str) -> str:
        """Its stated devices with an encoder, whose brief training makes no answer quicker."""
        job = self.client.augment(grid, grid=self.grid(grid), runs=20, epochs=1)
        return str(job.wait(progress=False)["model"])

    def fault(self, grid: str) -> list[Fields]:
        """At the first bus with a load. It is mild enough for any of the grids."""
        bus = self.client.grid(self.grid(grid)).loads[0]["bus"]
        return [{"type": "fault", "at_s": 0.51, "clear_s": 0.57, "bus": bus, "x_pu": 0.05}]

    def window(self, grid: str) -> Fields:
        """Of 5 s around that fault, as CSV."""
        events, file = self.fault(grid), self.scratch / f"{grid}.csv"
        run = self.client.simulation(grid, events=events, t_end_s=5, dt_s=0.02)
        file.write_text(as_csv(run.time_s, run.voltages, run.bus_ids))
        return {"model": self.model(grid), "file": file, "events": events}

    def rollout(self, grid: str) -> Fields:
        return {"model": self.model(grid), "events": self.fault(grid)}

    def simulation(self, grid: str) -> Fields:
        return {"grid": grid, "events": self.fault(grid)}

    def study(self, grid: str) -> Fields:
        return {"grid": self.grid(grid), "contingencies": "faults"}

    def clearing(self, grid: str) -> Fields:
        return self.study(grid) | {"critical_clearing": True}

    def transfer(self, grid: str) -> Fields:
        """Between the buses of the two largest units, under the 20 mildest outages. With one that
        is not secure to begin with, there would be nothing to search."""
        units = sorted(self.client.grid(self.grid(grid)).units, key=lambda u: -u["rating_mva"])
        raised, lowered, *_ = dict.fromkeys(unit["bus"] for unit in units)
        (job := self.client.study(grid=grid)).wait(progress=False)
        scenarios = [{"events": row["events"]} for row in job.rows("secure")[-20:]]
        return {
            "grid": grid,
            "scenarios": scenarios,
            "transfer": {"from": [raised], "to": [lowered]},
        }

    def finished_study(self, grid: str) -> Fields:
        (job := self.client.study(**self.study(grid))).wait(progress=False)
        return {"grid": grid, "job": job.id}

    def lattices(self, system: str, runs: int) -> Fields:
        """So many times the example of a briefly trained model."""
        if not any(model["name"] == "lattice" for model in self.client.models()):
            self.client.train("lattice", system=system, runs=8, epochs=2).wait(progress=False)
        example = self.http.get(f"/v1/systems/{system}/example?model=lattice@1").json()
        return {"model": "lattice@1", "scenarios": example["scenarios"] * runs}


def as_csv(time_s: np.ndarray, voltages: np.ndarray, bus_ids: Any) -> str:
    titles = ["time_s", *(f"{kind}_{bus}" for kind in ("vm_pu", "va_degree") for bus in bus_ids)]
    table, text = np.c_[time_s, np.abs(voltages), np.angle(voltages, deg=True)], io.StringIO()
    np.savetxt(text, table, "%.9g", ",", header=",".join(titles), comments="")
    return text.getvalue()


def packed(runs: RecordedSet, kind: str) -> bytes:
    """As an npz, or as a zip of CSV files."""
    content = io.BytesIO()
    if kind == "npz":
        runs.save(content)
        return content.getvalue()
    with zipfile.ZipFile(content, "w") as archive:
        for k, voltages in enumerate(runs.voltages):
            archive.writestr(f"{k}.csv", as_csv(runs.time_s, voltages, runs.bus_ids))
        archive.writestr("events.json", json.dumps(dict(enumerate(runs.events))))
    return content.getvalue()
