"""How quickly a new snapshot is screened, and what many in one study cost, on a real server.

    python -m benchmarks.study_snapshots LEARNED OTHERS [--model FILE]

LEARNED holds grid.m and runs.npz, and OTHERS more case files of that grid, as snapshot_N.m. Each
study runs all faults. A time is from the first request to the last row of the ranked table.
"""

import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import click
import httpx
from benchmarks.machine_sets import RecordedSet
from benchmarks.recordings import checked
from benchmarks.server import running_server
from benchmarks.snapshots import NAME, learn

SNAPSHOTS, STORED = 24, f"/v1/grids/{NAME}/snapshots"
MOST_S, MOST_RATIO = 3.0, 1.3


def rows_of(client: httpx.Client, **fields: Any) -> int:
    study = {"kind": "study", "model": f"{NAME}@1", "contingencies": "faults", **fields}
    path = checked(client.post("/v1/jobs", json=study)).headers["location"]
    while (job := client.get(path).json())["status"] in ("queued", "running"):
        time.sleep(0.02)
    assert job["status"] == "succeeded", job["error"]
    return len(checked(client.get(f"{path}/results", params={"limit": 10_000})).json()["rows"])


@click.command(help=__doc__)
@click.argument("learned", type=click.Path(exists=True, path_type=Path))
@click.argument("others", type=click.Path(exists=True, path_type=Path))
@click.option("--model", type=Path, help="Keeps the model's archive, so that it trains only once.")
def main(learned: Path, others: Path, model: Path | None) -> None:
    files, whole_s, each_s = sorted(others.glob("snapshot_*.m")), [], []
    with running_server() as client:
        learn(client, RecordedSet.read(learned), model)
        for file in files:
            began_s = time.perf_counter()
            checked(
                client.post(STORED, data={"name": file.stem}, files={"file": file.read_bytes()})
            )
            stored_s, count = time.perf_counter(), rows_of(client, snapshot="@latest")
            whole_s.append(time.perf_counter() - began_s)
            each_s.append((time.perf_counter() - stored_s) / count)
        names = [f"hour-{hour}" for hour in range(SNAPSHOTS)]
        for k, name in enumerate(names):
            dispatch = {"load_scale": 1 - 0.01 * (k // len(files)), "balance": "shared"}
            body = {"name": name, "snapshot": files[k % len(files)].stem, "dispatch": dispatch}
            checked(client.post(STORED, json=body))
        began_s, count = time.perf_counter(), rows_of(client, snapshots=names)
        many_s = (time.perf_counter() - began_s) / count
    ratio = many_s / median(each_s)
    print(
        f"From file to table: {median(whole_s):.2f} s (median of {len(files)}; the first"
        f" {whole_s[0]:.2f} s). The target is {MOST_S:g} s.\n"
        f"For each scenario: {1000 * median(each_s):.1f} ms at one snapshot, {1000 * many_s:.1f} ms"
        f" at {SNAPSHOTS} ({count} scenarios): {ratio:.2f} times. The target is {MOST_RATIO}."
    )
    sys.exit(0 if median(whole_s) <= MOST_S and ratio <= MOST_RATIO else 1)


if __name__ == "__main__":
    main()
