"""Times an augmentation and estimates through a real server."""

import io
import json
import time
import zipfile

import click
import numpy as np
from benchmarks.estimates.machines import SCALE, terminals
from benchmarks.estimates.scores import Case, Trained
from benchmarks.server import running_server

from voltfold.models.model_file import model_files

REPEATS = 10


def print_speed(start: Trained, cases: list[Case]) -> None:
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        for name, content in model_files(*start).items():
            files.writestr(name, content)
    with running_server() as client:
        client.post(
            "/v1/models/mine/versions", files={"file": archive.getvalue()}
        ).raise_for_status()
        before_s, request = time.perf_counter(), {"kind": "augment", "model": "mine@1"}
        job = client.post("/v1/jobs", json=request | {"scale": SCALE.given}).json()
        while job["status"] in ("queued", "running"):
            time.sleep(0.2)
            job = client.get(f"/v1/jobs/{job['id']}").json()
        click.echo(
            f"\nAugmentation, from submission to result: {time.perf_counter() - before_s:.0f} s"
        )
        for kind, bodies in _bodies(start, cases).items():
            for refine in (False, True):
                texts = [
                    json.dumps(each | {"model": job["result"]["model"], "refine": refine})
                    for each in bodies
                ]
                spent_s = []
                for text in texts * REPEATS:
                    before_s = time.perf_counter()
                    reply = client.post(
                        "/v1/estimates", content=text, headers={"Content-Type": "application/json"}
                    )
                    spent_s.append(time.perf_counter() - before_s)
                    reply.raise_for_status()
                click.echo(
                    f"{kind}{', refined' * refine}: {1e3 * np.median(spent_s):.0f} ms (median)"
                )


def _bodies(start: Trained, cases: list[Case]) -> dict[str, list[dict]]:
    found, grid = {"Ten units": [], "One terminal": []}, start[0].grid
    for case in cases:
        window, own = case.window, next(terminals(start[0], case)).window
        shared = {
            "time_s": window.time_s.tolist(),
            "events": [e.model_dump() for e in window.events],
        }
        voltage, power_mva = own.voltages[:, 0], own.power_pu[:, 0] * grid.base_mva
        series = np.array(
            [abs(voltage), np.angle(voltage, deg=True), power_mva.real, power_mva.imag]
        )
        terminal = dict(zip(("vm_pu", "va_degree", "p_mw", "q_mvar"), series.tolist(), strict=True))
        parts = {"re": window.voltages.real.tolist(), "im": window.voltages.imag.tolist()}
        found["Ten units"].append(shared | {"voltages": parts})
        found["One terminal"].append(shared | {"terminal": terminal | {"bus": grid.sources[0].bus}})
    return found
