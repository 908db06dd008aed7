"""Learns a black box through the API, with defaults, and scores it on outages that it never saw.

    .venv/bin/python -m benchmarks.recordings FOLDER [--noise-pu 1e-4]

FOLDER holds grid.m, events.json and CSV files with time_s, vm_pu_<bus> and va_degree_<bus>. Every
third of the branches that trip is left out of the upload, with all runs that trip it. Noise goes on
the upload only: errors are against the clean runs.
"""

import io
import json
import time
import zipfile
from pathlib import Path
from typing import Any

import click
import httpx
import numpy as np
import pandas as pd
from benchmarks.server import running_server


def voltages_of(table: pd.DataFrame, buses: list[str]) -> np.ndarray:
    vm, va = (
        table[[f"{kind}_{bus}" for bus in buses]].to_numpy() for kind in ("vm_pu", "va_degree")
    )
    return vm * np.exp(1j * np.radians(va))


def upload_of(
    tables: dict[str, pd.DataFrame], events: dict[str, Any], buses: list[str], noise_pu: float
) -> bytes:
    rng, content = np.random.default_rng(0), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("events.json", json.dumps({name: events[name] for name in tables}))
        for name, table in tables.items():
            v, table = voltages_of(table, buses), table.copy()
            v = v + noise_pu * (rng.standard_normal(v.shape) + 1j * rng.standard_normal(v.shape))
            table[[f"vm_pu_{bus}" for bus in buses]] = np.abs(v)
            table[[f"va_degree_{bus}" for bus in buses]] = np.angle(v, deg=True)
            archive.writestr(name, table.to_csv(index=False))
    return content.getvalue()


def errors(ours: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """Swing and drift, of (run, time, bus), as shares of the error of "nothing changes"."""
    start = true[:, :1]

    def relative(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.linalg.norm(a - b) / np.linalg.norm(b - start))

    turns = [np.exp(1j * np.angle((v / start).mean(axis=2, keepdims=True))) for v in (ours, true)]
    return relative(ours / turns[0], true / turns[1]), relative(ours, true)


def checked(reply: httpx.Response) -> httpx.Response:
    if reply.is_error:
        raise click.ClickException(reply.text)
    return reply


def finished(client: httpx.Client, job: dict[str, Any]) -> dict[str, Any]:
    while job["status"] in ("queued", "running"):
        time.sleep(1)
        job = checked(client.get(f"/v1/jobs/{job['id']}")).json()
    if job["status"] != "succeeded":
        raise click.ClickException(job["error"])
    return job


@click.command(help=__doc__.partition("\n")[0])
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--noise-pu", default=0.0, help="Added to each part of each voltage.")
@click.option("--frequency-hz", default=60.0, show_default=True)
@click.option("--load-break-pu", default=0.0, show_default=True)
def main(folder: Path, noise_pu: float, **grid_options: float) -> None:
    events = json.loads((folder / "events.json").read_text())
    tables = {name: pd.read_csv(folder / name) for name in events}
    tripped = {name: {e["branch"] for e in run if "branch" in e} for name, run in events.items()}
    unseen = set(sorted(set().union(*tripped.values()), key=lambda b: (len(b), b))[::3])
    test = [name for name in events if tripped[name] & unseen]
    with running_server() as client:
        form, file = {"name": "g", **grid_options}, {"file": (folder / "grid.m").read_bytes()}
        buses = checked(client.post("/v1/grids", data=form, files=file)).json()["bus_ids"]
        seen = {name: table for name, table in tables.items() if name not in test}
        file = {"file": ("runs.zip", upload_of(seen, events, buses, noise_pu))}
        checked(client.post("/v1/datasets", data={"name": "d", "grid": "g"}, files=file))
        started, job = time.perf_counter(), {"kind": "train", "model": "m", "grid": "g"}
        finished(client, checked(client.post("/v1/jobs", json=job | {"dataset": "d"})).json())
        seconds, time_s = time.perf_counter() - started, tables[test[0]]["time_s"]
        request = {"model": "m", "t_end_s": time_s.iloc[-1], "dt_s": time_s.iloc[1]}
        request["scenarios"] = [{"events": events[name]} for name in test]
        reply = client.post("/v1/rollouts", json=request, headers={"Accept": "application/x-npz"})
        arrays = np.load(io.BytesIO(checked(reply).content))
        card = checked(client.get("/v1/models/m")).json()["cards"]["1"]
    true = np.array([voltages_of(tables[name], buses) for name in test])
    swing, drift = errors(arrays["voltages"], true)
    click.echo(
        f"Trained on {len(seen)} runs; branches {', '.join(sorted(unseen))} were left out.\n"
    )
    click.echo("| Recordings | Noise, pu | States | Units | Seconds | Swing | Drift | Inside |")
    click.echo(
        "|---" * 8 + f"|\n| `{folder.name}` | {noise_pu:g} | {card['hidden_states']} |"
        f" {card['hidden_units']} | {seconds:.0f} | {swing:.2%} | {drift:.2%} |"
        f" {(arrays['trust'] == 'inside').sum()} of {len(test)} |"
    )


if __name__ == "__main__":
    main()
