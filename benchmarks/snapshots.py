"""Scores a model that learned at one dispatch on runs at others, through the API.

    .venv/bin/python -m benchmarks.snapshots LEARNED OTHERS [--far 40]

LEARNED holds grid.m and runs.npz. OTHERS holds more runs, and a case file for each name in their
array `snapshots`. With --far, ANDES also runs faults at so many random dispatches of its IEEE 39
case, most of them much further away; LEARNED must then be recordings of that case.
"""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import httpx
import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.recordings import checked, finished
from benchmarks.server import running_server
from benchmarks.speed.andes_process import running_andes

NAME = "learned"
CACHE = Path(".bench_cache")
FINE_STEP_S = 1 / 120
HEAD = "Dispatches | Runs | Swing error | Set points kept | Inside | Worst inside"
HEAD += " | Within the estimate"


def learn(client: httpx.Client, runs: RecordedSet, model: Path | None) -> None:
    files = {"file": (runs.folder / "grid.m").read_bytes()}
    checked(client.post("/v1/grids", data={"name": NAME, **runs.grid_options}, files=files))
    if model and model.exists():
        checked(client.post(f"/v1/models/{NAME}/versions", files={"file": model.read_bytes()}))
        return
    files = {"file": ("runs.npz", (runs.folder / "runs.npz").read_bytes())}
    checked(client.post("/v1/datasets", data={"name": NAME, "grid": NAME}, files=files))
    job = {"kind": "train", "model": NAME, "grid": NAME, "dataset": NAME}
    finished(client, checked(client.post("/v1/jobs", json=job)).json())
    if model:
        model.write_bytes(checked(client.get(f"/v1/models/{NAME}/versions/1/archive")).content)


def rolled_out(client: httpx.Client, runs: RecordedSet, fields: list[dict[str, Any]]) -> Any:
    request = {"model": f"{NAME}@1", "t_end_s": runs.time_s[-1], "dt_s": runs.time_s[1]}
    request["scenarios"] = [own | {"events": e} for own, e in zip(fields, runs.events, strict=True)]
    reply = client.post("/v1/rollouts", json=request, headers={"Accept": "application/x-npz"})
    return np.load(io.BytesIO(checked(reply).content))


def row(client: httpx.Client, label: str, runs: RecordedSet, points: list[dict[str, Any]]) -> str:
    """The baseline starts from the same voltages, and keeps the grid's own set points."""
    arrays = rolled_out(client, runs, points)
    starts = [
        {"voltages": {"re": v.real.tolist(), "im": v.imag.tolist()}} for v in runs.voltages[:, 0]
    ]
    baseline = runs.errors(rolled_out(client, runs, starts)["voltages"])[0]
    errors, inside = runs.errors(arrays["voltages"]), arrays["trust"] == "inside"
    ours, theirs = (
        ", ".join(f"{q:.{digits}%}" for q in np.quantile(each, [0.5, 0.9]))
        for each, digits in ((errors[0], 2), (baseline, 0))
    )
    worst = errors.max(axis=0)[inside]
    covered = worst <= arrays["error_estimate"][inside]
    return (
        f"{label} | {len(inside)} | {ours} | {theirs} | {inside.sum()} |"
        f" {worst.max(initial=0):.1%} | {covered.sum()} of {inside.sum()}"
    )


def recorded_rows(client: httpx.Client, folder: Path) -> list[str]:
    runs, names = RecordedSet.read(folder), np.load(folder / "runs.npz")["snapshots"]
    for name in (known := sorted(set(names))):
        files = {"file": (folder / name).with_suffix(".m").read_bytes()}
        checked(client.post(f"/v1/grids/{NAME}/snapshots", data={"name": name}, files=files))
    first = np.isin(names, known[: len(known) // 2])
    return [
        row(client, label, runs.only(chosen), [{"snapshot": name} for name in names[chosen]])
        for label, chosen in (("First half", first), ("Second half", ~first), ("All", first | True))
    ]


def far_rows(client: httpx.Client, like: RecordedSet, count: int, seed: int) -> list[str]:
    """Loads and outputs move together by up to `reach`, and each output by as much again."""
    rng, rows = np.random.default_rng(seed), []
    sources = checked(client.get(f"/v1/grids/{NAME}")).json()["sources"]
    faults = [run for run in like.events if {e["type"] for e in run} == {"fault", "trip_branch"}]
    with running_andes(CACHE) as andes:
        for reach in (0.25, 0.5):
            runs, events, points = [], [], []
            while len(runs) < count // 2:
                scale = 1 + reach * rng.uniform(-1, 0.4)
                moves = reach * rng.uniform(-1, 1, len(sources))
                outputs_mw = np.array([each["p_mw"] for each in sources])
                moves -= moves @ outputs_mw / outputs_mw.sum()
                changes = {
                    each["bus"]: {"p_mw": each["p_mw"] * scale * (1 + move)}
                    for each, move in zip(sources, moves, strict=True)
                    if each["bus"] != "39"  # the swing bus
                }
                dispatch = {"load_scale": scale, "sources": changes}
                fault = [
                    {"r_pu": 0} | e if e["type"] == "fault" else e
                    for e in faults[rng.integers(len(faults))]
                ]
                run = replace(andes, dispatch=dispatch).simulate(fault, like.time_s, FINE_STEP_S)
                voltages = run.voltages
                if (
                    voltages is not None
                ):  # else synchronism was lost, and there is no curve to score
                    (
                        runs.append(voltages),
                        events.append(fault),
                        points.append({"dispatch": dispatch}),
                    )
            drawn = like._replace(voltages=np.array(runs), events=events)
            rows.append(row(client, f"Random, up to {reach:.0%}", drawn, points))
    return rows


@click.command(help=__doc__.partition("\n")[0])
@click.argument("learned", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("others", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--far", default=0, help="So many runs of ANDES at random dispatches.")
@click.option("--seed", default=1, help="Of those.")
@click.option("--model", type=click.Path(path_type=Path), help="Keeps the model for the next run.")
def main(learned: Path, others: Path, far: int, seed: int, model: Path | None) -> None:
    with running_server() as client:
        learn(client, seen := RecordedSet.read(learned), model)
        rows = recorded_rows(client, others) + (far_rows(client, seen, far, seed) if far else [])
    rule = "|---" * (HEAD.count("|") + 1) + "|"
    click.echo("\n".join([f"| {HEAD} |", rule, *(f"| {each} |" for each in rows)]))


if __name__ == "__main__":
    main()
