"""The clients that change what is served: by moving an alias, and by jobs."""

from collections.abc import Callable
from itertools import count, cycle

import httpx
import orjson
from benchmarks.soak.ledger import PROMOTED, TRAINING, Question
from benchmarks.soak.load import Load
from benchmarks.soak.questions import FLEET, GRID, PLUGIN_MODEL, RETRAINED, ROLLOUTS, SERVED, SYSTEM
from benchmarks.speed.harness.client import NPZ, Document, post, trip

# Recordings of two sets of inverters, both unlike the shipped model's. Trained on in turn, each new
# version is better than production on its own runs, and so has to be promoted.
DROOPS = {"stiff": 3, "soft": 10}
PLUGIN_JOB = {"kind": "train", "model": PLUGIN_MODEL, "system": SYSTEM, "segments": 16, "runs": 6}
PLUGIN_JOB |= {"epochs": 8}
STUDY_JOB = {"kind": "study", "model": SERVED, "monte_carlo": {"count": 2000}}


class Admin:
    def __init__(self, client: httpx.Client, load: Load) -> None:
        """Prepares the server. What it loads only at first use must not look like a leak."""
        self._load = load
        for shipped in GRID, FLEET:  # two versions that answer differently
            archive = client.get(f"/v1/models/{shipped}/versions/1/archive").content
            client.post(f"/v1/models/{SERVED}/versions", files={"file": archive}).raise_for_status()
        _promote(client, 1).raise_for_status()
        for name, k_p in DROOPS.items():
            _record(client, name, k_p)
        if (job := self._run(client, PLUGIN_JOB))["status"] != "succeeded":
            raise RuntimeError(f"The plugin's model could not be trained: {job['error']}")
        self.all: list[Callable[[], None]] = [self._switch_versions, self._keep_jobs_going]

    def _switch_versions(self) -> None:
        """The very next request must get the other one."""
        probe = Question("after a promotion", ROLLOUTS, {"model": SERVED, "scenarios": [{}]})
        with self._load.client() as client:
            for wanted in cycle((2, 1)):
                if not self._load.go_on(1):
                    return
                self._load.got("promotion", _promote(client, wanted))
                if (version := self._load.ask(client, probe)) not in (None, f"{SERVED}@{wanted}"):
                    self._load.ledger.faults.append(f"{version} answered for version {wanted}.")

    def _keep_jobs_going(self) -> None:
        """Training comes first, as it has to end under load, on what that leaves of the cores."""
        ledger = self._load.ledger
        with self._load.client() as client:
            for seed, dataset in zip(count(), cycle(DROOPS)):
                training = {"kind": "train", "model": RETRAINED, "grid": GRID, "dataset": dataset}
                for kind, request in (
                    (TRAINING, training | {"seed": seed}),
                    ("study", STUDY_JOB),
                    ("plugin training", PLUGIN_JOB | {"seed": seed + 1}),
                ):
                    job = self._run(client, request)
                    outcome, result = job["status"], job["result"]
                    if outcome in ("queued", "running"):
                        ledger.count(kind, f"at {job['progress']:.0%} when the time was up")
                        client.post(f"/v1/jobs/{job['id']}/cancel")
                        return
                    if outcome != "succeeded":
                        ledger.faults.append(f"{kind}: {outcome}: {job['error']}")
                    elif kind == TRAINING and result["promoted"]:
                        outcome = PROMOTED
                        self._load.last_promoted = int(result["model"].partition("@")[2])
                    elif kind == TRAINING:
                        ledger.faults.append(f"{result['model']} lost: {result['reason']}")
                    ledger.count(kind, outcome)

    def _run(self, client: httpx.Client, request: Document) -> Document:
        """The job, once it has ended or the time is up."""
        job: Document = client.post("/v1/jobs", json=request).raise_for_status().json()
        while job["status"] in ("queued", "running") and self._load.go_on(1):
            job = client.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
        return job


def _promote(client: httpx.Client, version: int) -> httpx.Response:
    return client.put(f"/v1/models/{SERVED}/aliases/production", json={"version": version})


def _record(client: httpx.Client, name: str, k_p: float) -> None:
    """Few and short runs of plain droop inverters, which take little to learn."""
    variant = {"name": name, "dynamics": {"all": {"type": "droop", "k_p": k_p}}}
    client.post(f"/v1/grids/{GRID}/variants", json=variant).raise_for_status()
    step = {"type": "load_step", "at_s": 0.1, "dp_mw": 10, "dq_mvar": 5}
    events = [step | {"bus": bus} for bus in ("4", "5", "9", "12", "14")]
    events += [trip(branch, 0.1) for branch in ("2", "3", "7", "10", "15")]
    scenarios = [{"events": [event]} for event in events]
    request = {"grid": name, "t_end_s": 2, "dt_s": 0.02, "scenarios": scenarios}
    files = {"file": post(client, request, NPZ), "events": orjson.dumps(request)}
    client.post("/v1/datasets", data={"name": name, "grid": GRID}, files=files).raise_for_status()
