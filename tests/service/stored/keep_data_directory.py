"""Adds a data directory, as this release writes it, to those that every later one must open.

    cd tests && python -m service.stored.keep_data_directory NAME

What is in kept/ stands for users' data, so it is never made again and never edited. A release that
changes a stored format runs this with a new name. The models are tiny, and no good as models.
"""

import json
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner
from fastapi.testclient import TestClient

from service.api.calls import NPZ, event, with_events
from service.stored.kept_data import KEPT, ask
from voltfold.models.progress import Progress
from voltfold.service.api.app import create_app
from voltfold.service.cli import main
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.child import run_attempt
from voltfold.service.jobs.kinds import spec_of
from voltfold.service.jobs.leases import holding, lease_path
from voltfold.service.jobs.records import now
from voltfold.service.jobs.store import MAX_CRASHES
from voltfold.service.services import Services

CASE = """function mpc = triangle
mpc.baseMVA = 100;
mpc.bus = [1 3 0 0 0 0 1 1 0 20 1 1.1 0.9; 2 2 0 0 0 0 1 1 0 20 1 1.1 0.9;
           3 1 60 20 0 0 1 1 0 20 1 1.1 0.9];
mpc.gen = [1 30 0 100 -100 1.02 100 1 100 0; 2 30 0 100 -100 1.01 100 1 100 0];
mpc.branch = [1 2 0.02 0.2 0 0 0 0 0 0 1; 1 3 0.02 0.2 0 0 0 0 0 0 1; 2 3 0.02 0.25 0 0 0 0 0 0 1];
"""
VARIANTS = {
    "machines": {"all": {"type": "classical"}},
    "inverters": {"all": {"type": "droop", "x_pu": 0, "k_p": 5, "tau_p_s": 3}},
}
TRAIN = {"kind": "train", "grid": "triangle"}
LOCAL = TRAIN | {"model": "local", "runs": 10, "horizon_s": 1}
DENSE = LOCAL | {"model": "dense", "architecture": "dense", "width": 8, "epochs": 4}
STUDY = {"kind": "study", "model": "local@1", "t_end_s": 1}
LATTICE = {"system": "fput", "segments": 4, "runs": 6, "epochs": 8, "width": 8}
CIRCUIT = {"system": "rlc", "runs": 8, "epochs": 2, "encoder_width": 4, "correction_width": 4}
STEP = with_events(event("load_step", 0.1, bus="3", dp_mw=10))
NUDGE = {"voltages": {"2": {"vm_pu": 0.98, "va_degree": 3}}}


class CutOffError(Exception):
    pass


class User:
    """Calls the API, and runs each job in this process as a runner's child would."""

    def __init__(self, data_dir):
        self.data_dir, self.services = data_dir, Services.at(data_dir, "cpu")
        self.client = TestClient(create_app(self.services), base_url="http://127.0.0.1")
        self.jobs = self.services.jobs

    def call(self, method, path, **options):
        reply = self.client.request(method, f"/v1/{path}", **options)
        assert reply.is_success, reply.text
        return reply

    def submit(self, request):
        return self.call("POST", "jobs", json=request).json()["id"]

    def start(self, job_id):
        job = self.jobs.get(job_id)
        return self.jobs.save(job, status="running", attempt=job.attempt + 1, started=now())

    def run(self, job_id):
        run_attempt(self.data_dir, job_id, self.start(job_id).attempt, "cpu")
        assert self.jobs.get(job_id).status == "succeeded", self.jobs.log_tail(job_id)

    def cut_off(self, request, once_there_is):
        job = self.start(self.submit(request))
        attempt = Attempt(self.jobs, job.id, job.attempt)
        whole = attempt.progress

        def report(share, stage, loss):
            whole.report(share, stage, loss)
            if any(attempt.folder.rglob(once_there_is)):
                raise CutOffError

        attempt.progress = Progress(report)
        with holding(lease_path(attempt.folder, job.attempt)), suppress(CutOffError):
            spec_of(request).run(self.services.stores, attempt)
        return job

    def record(self, path, grid, bus, sizes_mw, **form):
        steps = [[event("load_step", 0.1, bus=bus, dp_mw=mw)] for mw in sizes_mw]
        question = {"grid": grid, "t_end_s": 1, "dt_s": 0.02}
        question["scenarios"] = [with_events(*events) for events in steps]
        runs = self.call("POST", "simulations", json=question, headers=NPZ).content
        form |= {"events": json.dumps(dict(enumerate(steps)))} | ({"grid": grid} if form else {})
        self.call("POST", path, data=form, files={"file": runs})

    def point(self, name, alias, version):
        self.call("PUT", f"models/{name}/aliases/{alias}", json={"version": version})


def add_grids_and_datasets(user):
    form = {"name": "triangle", "frequency_hz": 50}
    user.call("POST", "grids", data=form, files={"file": CASE.encode()})
    for name, dynamics in VARIANTS.items():
        user.call("POST", "grids/triangle/variants", json={"name": name, "dynamics": dynamics})
    user.record("datasets", "triangle", "3", [-12, -6, 4, 8], name="steps")
    user.record("datasets/steps/runs", "triangle", "3", [12, 16])
    user.record("datasets", "ieee14-droop", "9", [5], name="on-built-in")


def add_models(user, archive):
    for request in (
        LOCAL,
        DENSE,
        TRAIN | {"model": "recorded", "dataset": "steps"},
        {"kind": "train", "model": "lattice"} | LATTICE,
        {"kind": "train", "model": "circuit"} | CIRCUIT,
    ):
        user.run(user.submit(request))
    fleet = "train-fleet --grid inverters --model fleet --runs 20 --epochs 1 --data-dir"
    result = CliRunner().invoke(main, [*fleet.split(), str(user.data_dir)])
    assert result.exit_code == 0, result.output
    for name in ("local", "dense", "recorded", "fleet", "lattice", "circuit"):
        user.point(name, "production", 1)

    # Leaves production at 2, with 1 before it, 3 rolled back and 4 deleted.
    archive.write_bytes(user.call("GET", "models/local/versions/1/archive").content)
    for version in (2, 3, 4):
        user.call("POST", "models/local/versions", files={"file": archive.read_bytes()})
        if version < 4:
            user.point("local", "production", version)
    user.call("POST", "models/local/rollback")
    user.call("DELETE", "models/local/versions/4")
    user.point("local", "staging", 3)


def add_jobs_and_schedules(user):
    nightly = {"cron": "0 2 * * *", "timezone": "Europe/Berlin", "job": STUDY}
    schedule_id = user.call("POST", "schedules", json=nightly).json()["id"]
    user.services.schedules.fire_due(now() + timedelta(days=1))
    user.run(user.services.schedules.get(schedule_id).last_run.job_id)
    paused = user.call("POST", "schedules", json=nightly | {"job": DENSE}).json()["id"]
    user.call("POST", f"schedules/{paused}/pause")

    user.call("POST", f"jobs/{user.submit(DENSE)}/cancel")
    failing = user.submit(DENSE)
    for _ in range(MAX_CRASHES):
        user.jobs.interrupt(failing, user.start(failing).attempt, "its worker died")
    user.cut_off(DENSE, "*.safetensors")  # as after a power cut: its record says that it runs
    study = user.cut_off(STUDY, "shard-0.jsonl")
    user.jobs.interrupt(study.id, study.attempt, "its worker was stopped", crashed=False)


def questions(user):
    """Each is the item's place in the data directory, a path, and a body if it is a POST."""
    times = {"t_end_s": 1, "dt_s": 0.25}
    for name in ("triangle", *VARIANTS):
        yield f"grids/{name}", f"grids/{name}", None
        yield f"grids/{name}", "simulations", times | {"grid": name, "scenarios": [STEP]}
    for name in user.services.datasets.names():
        yield f"datasets/{name}", f"datasets/{name}", None
    for name, tags in {"local": ("", "@1", "@staging"), "recorded": ("",), "fleet": ("",)}.items():
        yield f"models/{name}", f"models/{name}", None
        for tag in tags:
            yield f"models/{name}", "rollouts", times | {"model": name + tag, "scenarios": [STEP]}
    yield "models/dense", "models/dense", None
    yield "models/dense", "rollouts", times | {"model": "dense", "scenarios": [NUDGE]}
    question = {"grid": "inverters", "t_end_s": 2, "dt_s": 0.02, "scenarios": [NUDGE]}
    seen = user.call("POST", "simulations", json=question).json()
    window = {"time_s": seen["time_s"], "voltages": seen["rollouts"][0]["voltages"]}
    yield "models/fleet", "estimates", window | {"model": "fleet", "refine": False}
    for name, system in (("lattice", "fput"), ("circuit", "rlc")):
        example = user.call("GET", f"systems/{system}/example", params={"model": name}).json()
        yield f"models/{name}", f"models/{name}", None
        yield f"models/{name}", f"systems/{system}/rollouts", example | times
    for job in user.call("GET", "jobs").json()["jobs"]:
        place = f"jobs/{job['id']}"
        has_results = (job["kind"], job["status"]) == ("study", "succeeded")
        for tail in ("", "/log", *("/results", "/scenarios/1") * has_results):
            yield place, place + tail, None
    for schedule in user.call("GET", "schedules").json()["schedules"]:
        yield f"schedules/{schedule['id']}.json", f"schedules/{schedule['id']}", None


def keep(name):
    if (KEPT / name).exists():
        sys.exit(f"{name} is kept already, and is never made again. Give another name.")
    with TemporaryDirectory(dir=KEPT.parent) as temporary:
        folder = Path(temporary, name)
        folder.mkdir()
        user = User(folder / "data")
        add_grids_and_datasets(user)
        add_models(user, folder / "exported.zip")
        add_jobs_and_schedules(user)
        with (folder / "answers.jsonl").open("w") as file:
            for item, path, body in questions(user):
                question = {"item": item, "path": f"/v1/{path}", "body": body}
                status, answer = ask(user.client, question)
                assert status == 200, answer
                print(json.dumps(question | {"answer": answer}), file=file)
        user.services.stop()
        KEPT.mkdir(exist_ok=True)
        folder.rename(KEPT / name)


if __name__ == "__main__":
    keep(sys.argv[1])
