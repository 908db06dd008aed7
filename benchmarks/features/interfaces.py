"""Each feature as a program or a shell user asks for it, from the request to the result.

A method is named for a feature, and an interface that lacks the feature lacks the method. `name` is
free for whatever a feature stores. Each raises unless it gets its result.
"""

import io
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from benchmarks.features.inputs import Fields
from benchmarks.server import VOLTFOLD

from voltfold.client import Client

POLL_S = 0.05
RUN = {"t_end_s": 10, "dt_s": 0.02}


class Http:
    """With plain httpx."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def importing(self, name: str, **fields: Any) -> None:
        self._upload("grids", name=name, **fields)

    def snapshot(self, name: str, grid: str, file: Path) -> None:
        self._upload(f"grids/{grid}/snapshots", name=name, file=file)

    def upload(self, name: str, grid: str, file: Path) -> None:
        self._upload("datasets", name=name, grid=grid, file=file)

    def training(self, name: str, **fields: Any) -> None:
        self._job(kind="train", model=name, **fields)

    def augmentation(self, name: str, **fields: Any) -> None:
        self._job(kind="augment", model=name, **fields)

    def estimate(self, _: str, model: str, file: Path, events: list[Fields]) -> None:
        self._upload("estimates/file", model=model, file=file, events=json.dumps(events), refine=1)

    def rollout(self, _: str, model: str, events: list[Fields]) -> None:
        self._arrays("rollouts", model=model, scenarios=[{"events": events}], **RUN)

    def simulation(self, _: str, grid: str, events: list[Fields]) -> None:
        self._arrays("simulations", grid=grid, scenarios=[{"events": events}], **RUN)

    def study(self, _: str, **fields: Any) -> None:
        job = self._job(kind="study", **fields)
        self._get(f"jobs/{job['id']}/results?limit=10000").json()
        if "transfer" in fields and not job["result"]["transfer_limit_mw"]:
            raise RuntimeError(f"No search was timed. {job['result']['notes']}")

    def report(self, _: str, job: str, grid: str) -> None:
        self._get(f"jobs/{job}/report")

    def plugin_rollouts(self, _: str, model: str, scenarios: list[Fields]) -> None:
        self._arrays("systems/fput/rollouts", "states", model=model, scenarios=scenarios)

    def first_answer(self, _: str) -> None:
        """On a new connection."""
        with httpx.Client(base_url=self._client.base_url, trust_env=False) as client:
            Http(client).rollout("", "ieee39-machines", [])

    def _get(self, path: str) -> httpx.Response:
        return self._client.get(f"/v1/{path}").raise_for_status()

    def _upload(self, path: str, **fields: Any) -> None:
        files = {k: fields.pop(k).read_bytes() for k in ("file", "dyr") if k in fields}
        self._client.post(f"/v1/{path}", data=fields, files=files).raise_for_status().json()

    def _arrays(self, path: str, wanted: str = "voltages", **body: Any) -> None:
        reply = self._client.post(f"/v1/{path}", json=body, headers={"Accept": "application/x-npz"})
        np.load(io.BytesIO(reply.raise_for_status().content))[wanted]

    def _job(self, **request: Any) -> Fields:
        job = self._client.post("/v1/jobs", json=request).raise_for_status().json()
        while job["status"] in ("queued", "running"):
            time.sleep(POLL_S)
            job = self._get(f"jobs/{job['id']}?brief=true").json()
        if job["status"] != "succeeded":
            raise RuntimeError(job["error"])
        return job


class Python:
    def __init__(self, url: str, scratch: Path) -> None:
        self._url, self._client, self._scratch = url, Client(url), scratch

    def importing(self, name: str, file: Path, **fields: Any) -> None:
        self._client.add_grid(name, file, **fields)

    def snapshot(self, name: str, grid: str, file: Path) -> None:
        self._client.add_snapshot(grid, name, file)

    def upload(self, name: str, grid: str, file: Path) -> None:
        self._client.add_dataset(name, file, grid=grid)

    def training(self, name: str, **fields: Any) -> None:
        self._client.train(name, **fields).wait(progress=False)

    def augmentation(self, name: str, **fields: Any) -> None:
        self._client.augment(name, **fields).wait(progress=False)

    def estimate(self, _: str, model: str, file: Path, events: list[Fields]) -> None:
        self._client.estimate_from_file(model, file, events=events, refine=True)

    def rollout(self, _: str, model: str, events: list[Fields]) -> None:
        self._client.rollout(model, events=events, **RUN)

    def simulation(self, _: str, grid: str, events: list[Fields]) -> None:
        self._client.simulation(grid, events=events, **RUN)

    def study(self, _: str, **fields: Any) -> None:
        job = self._client.study(**fields)
        job.wait(progress=False)
        job.rows()

    def report(self, name: str, job: str, grid: str) -> None:
        self._client.job(job).report(self._scratch / f"{name}.html")

    def plugin_rollouts(self, _: str, model: str, scenarios: list[Fields]) -> None:
        self._client.system_rollouts("fput", model, scenarios)

    def first_answer(self, _: str) -> None:
        """Of a new script, from a server that runs."""
        ask = f"Client({self._url!r}).rollout('ieee39-machines')"
        run([sys.executable, "-c", f"from voltfold.client import Client; {ask}"])


class CommandLine:
    def __init__(self, data_dir: Path, scratch: Path) -> None:
        self._data_dir, self._scratch = data_dir, scratch

    def importing(self, name: str, file: Path, **fields: Any) -> None:
        self._run("import", file, name=name, **fields)

    def snapshot(self, name: str, grid: str, file: Path) -> None:
        self._run("snapshot", "add", file, name=name, grid=grid)

    def upload(self, name: str, grid: str, file: Path) -> None:
        self._run("dataset", "add", file, name=name, grid=grid)

    def training(self, name: str, **fields: Any) -> None:
        self._run("train", model=name, **fields)

    def augmentation(self, name: str, **fields: Any) -> None:
        self._run("augment", model=name, **fields)

    def estimate(self, _: str, model: str, file: Path, events: list[Fields]) -> None:
        self._run("estimate", file, "--refine", model=model, events=self._json(events))

    def rollout(self, name: str, model: str, events: list[Fields]) -> None:
        scenario, out = self._json({"events": events}), self._scratch / f"{name}.npz"
        self._run("rollout", model=model, scenario=scenario, out=out, **RUN)

    def study(self, name: str, *more: object, **fields: Any) -> None:
        settings, out = self._json(fields), self._scratch / f"{name}.csv"
        self._run("study", *more, settings=settings, out=out)

    def report(self, name: str, job: str, grid: str) -> None:
        """The command keeps no study, so it runs that too."""
        self.study(
            name, "--report", self._scratch / f"{name}.html", grid=grid, contingencies="faults"
        )

    def first_answer(self, _: str) -> None:
        self._run("rollout", model="ieee39-machines")

    def _json(self, content: object) -> Path:
        (file := self._scratch / "given.json").write_text(json.dumps(content))
        return file

    def _run(self, *words: object, **options: object) -> None:
        options["data_dir"] = self._data_dir
        flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
        run([sys.executable, *VOLTFOLD, *map(str, words), *flags])


def run(command: list[str]) -> None:
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RuntimeError(done.stderr[-2000:])
