"""Learns black boxes through the API, with defaults, and scores them on trips that they never saw.

    .venv/bin/python -m benchmarks.recordings FOLDER... [--noise-pu 1e-4]

A FOLDER holds grid.m and runs as `machine_sets` reads them. Noise goes on the upload only: errors
are against the clean runs. Verdicts are checked where the folder has each run's largest angle
between rotors, and clearing times where it has a bracket of one.
"""

import io
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import httpx
import numpy as np
import psutil
from benchmarks.machine_sets import RecordedSet, pooled_errors
from benchmarks.server import started_server

HEADS = [
    "Set | Runs | Seconds | Peak GB | Swing | Drift | Pooled swing, drift | Inside | Worst inside"
    " | Within the estimate",
    "Set | Limit | Insecure | Wrong | Unsure",
    "Set | `critical_clearing_s` | `insecure_clearing_s` | Recorded",
]


def checked(reply: httpx.Response) -> httpx.Response:
    if reply.is_error:
        raise click.ClickException(reply.text)
    return reply


def finished(client: httpx.Client, job: dict[str, Any], pid: int | None = None) -> dict[str, Any]:
    """With `peak_bytes` of the processes that `pid` has started."""
    peak_bytes = 0
    while job["status"] in ("queued", "running"):
        time.sleep(0.25)
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(pid).children(recursive=True) if pid else []
            peak_bytes = max(peak_bytes, sum(child.memory_info().rss for child in children))
        job = checked(client.get(f"/v1/jobs/{job['id']}")).json()
    if job["status"] != "succeeded":
        raise click.ClickException(job["error"])
    return job | {"peak_bytes": peak_bytes}


def accuracy(client: httpx.Client, pid: int, seen: RecordedSet, test: RecordedSet) -> str:
    name, upload = seen.folder.name, io.BytesIO()
    form, file = {"name": name, **seen.grid_options}, (seen.folder / "grid.m").read_bytes()
    checked(client.post("/v1/grids", data=form, files={"file": file}))
    seen.save(upload)
    file = "runs.npz", upload.getvalue()
    checked(client.post("/v1/datasets", data={"name": name, "grid": name}, files={"file": file}))
    started, job = time.perf_counter(), {"kind": "train", "model": name, "grid": name}
    job = finished(
        client, checked(client.post("/v1/jobs", json=job | {"dataset": name})).json(), pid
    )
    seconds = time.perf_counter() - started
    request = {"model": name, "t_end_s": test.time_s[-1], "dt_s": test.time_s[1]}
    request["scenarios"] = [{"events": events} for events in test.events]
    reply = client.post("/v1/rollouts", json=request, headers={"Accept": "application/x-npz"})
    arrays = np.load(io.BytesIO(checked(reply).content))
    errors, inside = test.errors(arrays["voltages"]), arrays["trust"] == "inside"
    swing, drift = (", ".join(f"{q:.2%}" for q in np.quantile(each, [0.5, 0.9])) for each in errors)
    pooled = ", ".join(f"{each:.2%}" for each in pooled_errors(arrays["voltages"], test.voltages))
    worst, covered = errors.max(axis=0)[inside], errors.max(axis=0) <= arrays["error_estimate"]
    return (
        f"`{name}` | {len(seen.events)} | {seconds:.0f} | {job['peak_bytes'] / 1e9:.1f} | {swing} |"
        f" {drift} | {pooled} | {inside.sum()} of {len(inside)} | {worst.max(initial=0):.1%} |"
        f" {covered[inside].sum()} of {inside.sum()}"
    )


def study(client: httpx.Client, runs: RecordedSet, events: list[Any], **fields: Any) -> list[Any]:
    """The rows, in the order of the scenarios."""
    job = {"kind": "study", "model": runs.folder.name, "t_end_s": runs.time_s[-1], **fields}
    job["scenarios"] = [{"events": each} for each in events]
    job = finished(client, checked(client.post("/v1/jobs", json=job)).json())
    rows = checked(client.get(f"/v1/jobs/{job['id']}/results")).json()["rows"]
    return sorted(rows, key=lambda row: row["scenario"])


def lowest_voltages(runs: RecordedSet) -> np.ndarray:
    """After the last event; just after it, by a parabola through the first three frames."""
    lowest = []
    for voltages, events in zip(runs.voltages, runs.events, strict=True):
        since_s = runs.time_s - max(event.get("clear_s", event["at_s"]) for event in events)
        after = (since_s > 0) & np.isfinite(voltages[:, 0])
        vm_pu = np.abs(voltages[after])
        at_once = np.polyfit(since_s[after][:3], vm_pu[:3], 2)[-1] if len(vm_pu) > 2 else [0]
        lowest.append(min(vm_pu.min(initial=9), *at_once))
    return np.array(lowest)


def verdicts(client: httpx.Client, test: RecordedSet) -> list[str]:
    """Each limit lies halfway between two runs, so that a third break it."""
    if not (file := test.folder / "rotor_spread_degree.json").exists():
        return []
    rows, spreads = [], np.array(json.loads(file.read_text()))[test.numbers]
    for name, values, sign in (
        ("angle_spread_degree", spreads, 1),
        ("vm_min_pu", lowest_voltages(test), -1),
    ):
        count, worst_first = round(len(values) / 3), sign * np.sort(sign * values)[::-1]
        limit = float(worst_first[count - 1 : count + 1].mean())
        insecure = (sign * (values - limit) > 0) | np.isnan(test.voltages[:, -1, 0])
        judged = study(client, test, test.events, limits={name: limit}, default_limits=False)
        found = np.array([row["verdict"] for row in judged])
        wrong = np.where(insecure, found == "secure", found == "insecure")
        rows.append(
            f"`{test.folder.name}` | `{name}` {limit:.4g} | {insecure.sum()} of {len(found)} |"
            f" {wrong.sum()} | {(found == 'unsure').sum()}"
        )
    return rows


def clearing_times(client: httpx.Client, runs: RecordedSet) -> list[str]:
    file, rows = runs.folder / "clearing_s.json", []
    for case in json.loads(file.read_text()) if file.exists() else []:
        fault = {
            "type": "fault",
            "at_s": 0.21,
            "clear_s": 0.31,
            "bus": case["bus"],
            "x_pu": case["x_pu"],
        }
        trip = {"type": "trip_branch", "at_s": 0.31, "branch": case["branch"]}
        [row] = study(client, runs, [[fault, trip]], default_limits=False, critical_clearing=True)
        low_s, high_s = case["clearing_s"]
        rows.append(
            f"`{runs.folder.name}` | {row['critical_clearing_s']} | {row['insecure_clearing_s']} |"
            f" {low_s} to {high_s}"
        )
    return rows


@click.command(help=__doc__.partition("\n")[0])
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--noise-pu", default=0.0, help="Added to each part of each voltage.")
def main(folders: tuple[Path, ...], noise_pu: float) -> None:
    tables: list[list[str]] = [[], [], []]
    with started_server() as server:
        for folder in folders:
            seen, test = RecordedSet.read(folder).split()
            tables[0].append(accuracy(server.client, server.pid, seen.with_noise(noise_pu), test))
            tables[1] += verdicts(server.client, test)
            tables[2] += clearing_times(server.client, test)
    click.echo("Swing and drift errors: the median and the 90th percentile over runs.")
    for head, rows in zip(HEADS, tables, strict=True):
        rule = "|---" * (head.count("|") + 1) + "|"
        click.echo("\n".join(["", f"| {head} |", rule, *(f"| {row} |" for row in rows)]))


if __name__ == "__main__":
    main()
