"""Learns black boxes through the API, with defaults, and scores them on trips that they never saw.

    .venv/bin/python -m benchmarks.recordings FOLDER... [--noise-pu 1e-4] [--help for more]

A FOLDER holds grid.m and runs as `machine_sets` reads them. The instruments' errors go on the
upload only: a model's errors are against the clean runs, at all buses. Verdicts are checked where
the folder has each run's largest angle between rotors, and clearing times where it has a bracket of
one.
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
from benchmarks.instruments import Instruments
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


def packed(runs: RecordedSet, **more: Any) -> bytes:
    runs.save(file := io.BytesIO(), **more)
    return file.getvalue()


def add_set(client: httpx.Client, seen: RecordedSet, upload: bytes) -> None:
    name = seen.folder.name
    form, file = {"name": name, **seen.grid_options}, (seen.folder / "grid.m").read_bytes()
    checked(client.post("/v1/grids", data=form, files={"file": file}))
    checked(client.post("/v1/datasets", data={"name": name, "grid": name}, files={"file": upload}))


def trained(client: httpx.Client, pid: int, name: str) -> tuple[str, str]:
    """The new version, and its first cells of a row."""
    count = len(checked(client.get(f"/v1/datasets/{name}")).json()["runs"])
    started, job = time.perf_counter(), {"kind": "train", "model": name, "grid": name}
    job = finished(
        client, checked(client.post("/v1/jobs", json=job | {"dataset": name})).json(), pid
    )
    seconds = time.perf_counter() - started
    return job["result"]["model"], f"{count} | {seconds:.0f} | {job['peak_bytes'] / 1e9:.1f}"


def accuracy(
    client: httpx.Client, model: tuple[str, str], test: RecordedSet, *, at_snapshots: bool = False
) -> str:
    request = {"model": model[0], "t_end_s": test.time_s[-1], "dt_s": test.time_s[1]}
    request["scenarios"] = [{"events": events} for events in test.events]
    for k, name in enumerate(test.snapshots if at_snapshots else ()):
        request["scenarios"][k]["snapshot"] = name
    reply = client.post("/v1/rollouts", json=request, headers={"Accept": "application/x-npz"})
    arrays = np.load(io.BytesIO(checked(reply).content))
    errors, inside = test.errors(arrays["voltages"]), arrays["trust"] == "inside"
    swing, drift = (", ".join(f"{q:.2%}" for q in np.quantile(each, [0.5, 0.9])) for each in errors)
    pooled = ", ".join(f"{each:.2%}" for each in pooled_errors(arrays["voltages"], test.voltages))
    worst, covered = errors.max(axis=0)[inside], errors.max(axis=0) <= arrays["error_estimate"]
    return (
        f"`{test.folder.name}` | {model[1]} | {swing} |"
        f" {drift} | {pooled} | {inside.sum()} of {len(inside)} | {worst.max(initial=0):.1%} |"
        f" {covered[inside].sum()} of {inside.sum()}"
    )


def with_dispatches(
    client: httpx.Client, pid: int, before: tuple[str, str], test: RecordedSet, folder: Path
) -> list[str]:
    """Adds the runs of half of the folder's snapshots, and scores both versions on the others."""
    name, (added, unseen) = test.folder.name, RecordedSet.read(folder).by_dispatch()
    for each in sorted({*added.snapshots, *unseen.snapshots}):
        files = {"file": (folder / each).with_suffix(".m").read_bytes()}
        checked(client.post(f"/v1/grids/{name}/snapshots", data={"name": each}, files=files))
    files = {"file": packed(added, snapshots=added.snapshots)}
    checked(client.post(f"/v1/datasets/{name}/runs", files=files))
    after = trained(client, pid, name)
    rows = [accuracy(client, model, unseen, at_snapshots=True) for model in (before, after)]
    return [accuracy(client, after, test), *rows]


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
@click.option("--noise-pu", default=0.0, help="Added to each part of each voltage and current.")
@click.option(
    "--measure",
    type=click.Choice(["buses", "sources", "terminals"]),
    default="buses",
    help="Every bus's voltage; those of the sources, in kV; or those with the units' powers.",
)
@click.option("--frames-per-s", type=float, help="This and the next two need fewer than all buses.")
@click.option("--offset-hz", default=0.0, help="Of the frequency, from the nominal one.")
@click.option("--ratio-error", default=0.0, help="Its standard deviation over the channels.")
@click.option("--seed", default=0, help="Of those instruments' errors.")
@click.option(
    "--dispatches",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A set of the same grid at snapshots, half of which are then learned too.",
)
def main(folders: tuple[Path, ...], measure: str, dispatches: Path | None, **errors: Any) -> None:
    instruments, tables = Instruments(measure == "terminals", **errors), [list[str](), [], []]
    if measure == "buses" and instruments != Instruments(noise_pu=instruments.noise_pu):
        raise click.UsageError("With --measure buses, only --noise-pu applies.")
    with started_server() as server:
        client = server.client
        for folder in folders:
            seen, test = RecordedSet.read(folder).split()
            noisy = seen.with_noise(instruments.noise_pu)
            add_set(client, seen, packed(noisy) if measure == "buses" else instruments.zipped(seen))
            model = trained(client, server.pid, folder.name)
            tables[0].append(accuracy(client, model, test))
            tables[1] += verdicts(client, test)
            tables[2] += clearing_times(client, test)
            if dispatches:
                tables[0] += with_dispatches(client, server.pid, model, test, dispatches)
    click.echo("Swing and drift errors: the median and the 90th percentile over runs.")
    for head, rows in zip(HEADS, tables, strict=True):
        rule = "|---" * (head.count("|") + 1) + "|"
        click.echo("\n".join(["", f"| {head} |", rule, *(f"| {row} |" for row in rows)]))


if __name__ == "__main__":
    main()
