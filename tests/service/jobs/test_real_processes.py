"""What is promised about jobs, on both queues, with real processes and real signals."""

import json
import os
import resource
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from service.jobs.deployment import ENDLESS, QUICK, VOLTFOLD, is_gone, wait_for
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.service.jobs.queues.reconciler import Reconciler
from voltfold.service.jobs.queues.redis import RedisQueue, connect, rq_queue
from voltfold.service.jobs.store import JobStore
from voltfold.service.storage.grids import GridStore


def versions(deployment, model):
    return deployment.http.get(f"/v1/models/{model}").json().get("versions", [])


def assert_resumed_once(deployment, job_id, model):
    job = deployment.ended(job_id)
    assert (job["status"], job["attempts"], job["progress"]) == ("succeeded", 2, 1), job
    assert "Resuming from checkpoint" in deployment.http.get(f"/v1/jobs/{job_id}/log").text
    epochs_again = [point for point in job["losses"] if point["attempt"] == 2]
    assert 0 < len(epochs_again) < QUICK["epochs"]
    assert job["result"]["model"] == f"{model}@1"
    assert versions(deployment, model) == [1]
    wait_for(lambda: not deployment.checkpoints(job_id), "the checkpoints to be removed")


@pytest.mark.parametrize("deployment", ["embedded"], indirect=True)  # the longest of these tests
def test_a_trained_model_is_promoted_and_served(deployment):
    request = {"kind": "train", "model": "good", "grid": "ieee14", "runs": 10, "horizon_s": 1}
    job = deployment.ended(deployment.submit(request))
    assert (job["result"]["model"], job["result"]["promoted"]) == ("good@1", True), job
    question = {"model": "good", "t_end_s": 1, "dt_s": 0.5, "scenarios": [{}]}
    reply = deployment.http.post("/v1/rollouts", json=question).json()
    assert (reply["model"], reply["rollouts"][0]["status"]) == ("good@1", "ok")


def test_a_killed_job_resumes(deployment):
    job_id = deployment.submit(QUICK, model="killed-job")
    deployment.under_way(job_id).kill()
    assert_resumed_once(deployment, job_id, "killed-job")


def test_a_job_resumes_after_its_worker_or_server_is_killed(deployment):
    job_id = deployment.submit(QUICK, model="killed-runner")
    deployment.under_way(job_id)
    deployment.kill(deployment.runner)
    deployment.start()
    assert_resumed_once(deployment, job_id, "killed-runner")


def test_a_job_resumes_after_redis_is_killed_and_forgets_it(with_redis):
    job_id = with_redis.submit(QUICK, model="killed-redis")
    process = with_redis.under_way(job_id)
    with_redis.kill("redis")
    process.kill()
    wait_for(lambda: with_redis.job(job_id)["status"] == "queued", "the job to be taken back")
    with_redis.start()
    assert_resumed_once(with_redis, job_id, "killed-redis")


def test_without_redis_a_running_job_goes_on_and_a_new_one_is_kept(with_redis):
    job_id = with_redis.submit(QUICK, model="no-redis")
    with_redis.under_way(job_id)
    with_redis.kill("redis")
    later = with_redis.submit(ENDLESS, model="later")
    job = with_redis.ended(job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 1)
    assert versions(with_redis, "no-redis") == [1]
    assert with_redis.job(later)["status"] == "queued"
    with_redis.start()
    wait_for(lambda: with_redis.job(later)["status"] == "running", "the worker to be back")


def test_a_frozen_worker_loses_its_job_and_adds_nothing_when_it_wakes(with_redis):
    job_id, jobs = with_redis.submit(QUICK, model="frozen"), JobStore(with_redis.data_dir)
    process = with_redis.under_way(job_id)
    worker = process.parent()
    with jobs.locked(job_id):  # so that neither is frozen while it holds this
        worker.suspend()
        process.suspend()
    with_redis.start("worker-2")
    queue = RedisQueue(with_redis.environment["VOLTFOLD_REDIS_URL"])
    impatient = Reconciler(jobs, queue, lease_s=0.5)
    try:
        wait_for(lambda: impatient.sweep() or jobs.get(job_id).crashes, "the lease to lapse")
        assert_resumed_once(with_redis, job_id, "frozen")
        before = with_redis.job(job_id)
    finally:
        impatient.stop()
        process.resume()  # alone, so that it has to notice by itself
        wait_for(lambda: is_gone(process), "the superseded process to leave")
        worker.resume()
    assert with_redis.job(job_id) == before
    assert (versions(with_redis, "frozen"), with_redis.checkpoints(job_id)) == ([1], [])


def test_cancel_stops_a_queued_job_and_a_running_one(deployment):
    running, queued = (deployment.submit(ENDLESS, model="cancelled") for _ in range(2))
    process = deployment.under_way(running)
    assert process.nice() >= max(10, os.nice(0))
    assert [deployment.job(j)["status"] for j in (running, queued)] == ["running", "queued"]
    for job_id in (queued, running):
        assert deployment.http.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    wait_for(lambda: is_gone(process), "the cancelled process to end")

    deployment.process_of(deployment.submit(ENDLESS, model="next"))  # so both have had their turn
    ended = [deployment.job(job_id) for job_id in (running, queued)]
    assert [(j["status"], j["attempts"]) for j in ended] == [("cancelled", 1), ("cancelled", 0)]
    assert (versions(deployment, "cancelled"), deployment.checkpoints(running)) == ([], [])


def test_a_study_does_not_wait_behind_training_and_the_next_one_finds_its_process_ready(deployment):
    training, waiting = (deployment.submit(ENDLESS, model="slow") for _ in range(2))
    trainer = deployment.under_way(training)
    study, processes = {"kind": "study", "model": "ieee14-droop", "t_end_s": 1}, []
    for _ in range(2):
        job = deployment.ended(deployment.submit(study))
        assert (job["status"], job["attempts"]) == ("succeeded", 1), job
        processes += [each for each in trainer.parent().children() if each != trainer]
    assert [deployment.job(j)["status"] for j in (training, waiting)] == ["running", "queued"]
    assert processes == [processes[0]] * 2
    assert processes[0].nice() <= trainer.nice()

    endless = deployment.submit(study, monte_carlo={"count": 1_000_000})
    wait_for(lambda: deployment.job(endless)["stage"], "the study to start")
    deployment.http.post(f"/v1/jobs/{endless}/cancel")
    wait_for(lambda: is_gone(processes[0]), "the cancelled study's process to end")
    assert deployment.ended(deployment.submit(study))["attempts"] == 1


def test_cancel_holds_for_a_job_whose_worker_is_dead(deployment):
    job_id = deployment.submit(ENDLESS, model="orphan")
    process = deployment.process_of(job_id)
    deployment.kill(deployment.runner)
    wait_for(lambda: is_gone(process), "the job's process to die with its parent")
    if deployment.runner == "server":  # which is also the API
        JobStore(deployment.data_dir).cancel(job_id)
    else:
        deployment.http.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
    deployment.start()
    deployment.process_of(deployment.submit(ENDLESS, model="next"))
    job = deployment.job(job_id)
    assert (job["status"], job["attempts"]) == ("cancelled", 1)


def test_a_stopped_worker_or_server_hands_its_job_back(deployment):
    job_id = deployment.submit(ENDLESS, model="stopped")
    process = deployment.process_of(job_id)
    deployment.stop(deployment.runner)
    job = JobStore(deployment.data_dir).get(job_id)
    assert (job.status, job.crashes, is_gone(process)) == ("queued", 0, True)


def test_a_job_that_raises_fails_once_with_a_readable_error(deployment):
    GridStore(deployment.data_dir).add(replace(BUILTIN_GRIDS["ieee14"](), name="doomed"))
    ahead = deployment.submit(ENDLESS, model="ahead")
    job_id = deployment.submit(QUICK, model="raises", grid="doomed")
    (deployment.data_dir / "grids" / "doomed" / "grid.json").write_text("{")
    deployment.http.post(f"/v1/jobs/{ahead}/cancel")
    error = deployment.ended(job_id)["error"]
    assert error.startswith("Grid 'doomed' cannot be read: its grid is damaged")

    deployment.process_of(deployment.submit(ENDLESS, model="next"))  # a retry would come first
    job = deployment.job(job_id)
    assert (job["status"], job["attempts"], job["result"]) == ("failed", 1, None)
    assert "Traceback" in deployment.http.get(f"/v1/jobs/{job_id}/log").text


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_failed_write_fails_the_job_and_damages_nothing(deployment):
    archive = deployment.http.get("/v1/models/ieee14/versions/1/archive").content
    deployment.http.post("/v1/models/full/versions", files={"file": archive}).raise_for_status()
    deployment.http.put("/v1/models/full/aliases/production", json={"version": 1})

    def stored():
        files = (deployment.data_dir / "models" / "full").rglob("*")
        return {path: path.read_bytes() for path in files if path.is_file()}

    before, job_id = stored(), deployment.submit(ENDLESS, model="full")
    process = deployment.under_way(job_id)
    # The kernel now cuts the next checkpoint off in the middle, as a full disk would.
    room = deployment.checkpoints(job_id)[0].stat().st_size // 2
    process.rlimit(resource.RLIMIT_FSIZE, (room, room))
    job = deployment.ended(job_id)
    assert (job["status"], job["attempts"]) == ("failed", 1)
    assert "File too large" in job["error"]
    assert "free space" in job["error"]
    assert stored() == before
    question = {"model": "full", "t_end_s": 1, "dt_s": 0.5, "scenarios": [{}]}
    assert deployment.http.post("/v1/rollouts", json=question).json()["model"] == "full@1"


def test_a_job_that_keeps_dying_fails_and_lets_the_next_one_run(deployment):
    job_id = deployment.submit(ENDLESS, model="dying")
    for _ in range(5):
        process = deployment.process_of(job_id)
        process.kill()
        wait_for(lambda process=process: is_gone(process), "the process to end")
    job = deployment.ended(job_id)
    assert (job["status"], job["attempts"]) == ("failed", 5)
    assert "cut off 5 times" in job["error"]
    assert "signal 9" in job["error"]


def test_a_schedule_submits_its_job(deployment):
    body = {"cron": "0 2 * * *", "timezone": "Europe/Berlin", "job": ENDLESS | {"model": "nightly"}}
    schedule_id = deployment.http.post("/v1/schedules", json=body).json()["id"]
    path, url = (
        deployment.data_dir / "schedules" / f"{schedule_id}.json",
        f"/v1/schedules/{schedule_id}",
    )
    overdue = json.loads(path.read_text()) | {"next_run": "2020-01-01T01:00:00Z"}
    del overdue["sha256"]
    path.with_name(".draft").write_text(json.dumps(overdue))
    path.with_name(".draft").replace(path)
    fired = wait_for(lambda: deployment.http.get(url).json()["last_run"], "the slot to fire")
    deployment.http.delete(url).raise_for_status()
    deployment.process_of(fired["job_id"])
    assert deployment.job(fired["job_id"])["schedule"] == schedule_id


def test_the_password_of_redis_reaches_no_command_line_job_or_log(with_redis):
    process = with_redis.process_of(with_redis.submit(ENDLESS, model="secret"))
    ours = [process, *(psutil.Process(p.pid) for p in with_redis.processes.values())]
    visible = [*(p.cmdline() for p in ours), process.environ(), with_redis.logs()]
    assert with_redis.password not in str(visible)


def test_a_message_in_redis_cannot_make_a_worker_call_a_function(with_redis, tmp_path):
    with connect(with_redis.environment["VOLTFOLD_REDIS_URL"]) as connection:
        rq_queue(connection).enqueue("os.mkdir", str(tmp_path / "called"), job_id="stray")
    wait_for(lambda: "Job stray is unknown here" in with_redis.logs(), "the worker's complaint")
    with_redis.process_of(with_redis.submit(ENDLESS, model="next"))
    assert not (tmp_path / "called").exists()


def test_the_health_check_needs_both_a_worker_and_redis(with_redis):
    def check():
        command = [*VOLTFOLD, "worker", "--check"]
        return subprocess.run(command, env=with_redis.environment, capture_output=True, text=True)

    wait_for(lambda: check().returncode == 0, "a healthy worker", every_s=1)
    with_redis.kill("worker")
    with_redis.kill("redis")
    failed = check()
    assert (failed.returncode, "Redis cannot be used" in failed.stderr) == (1, True)
    with_redis.start("redis")
    wait_for(lambda: "No worker" in check().stderr, "Redis to answer", every_s=0.5)
    assert check().returncode == 1
