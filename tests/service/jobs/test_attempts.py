"""What an attempt may write, and what the next one finds."""

import os
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from service.jobs.deployment import QUICK, wait_for
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.jobs import attempt as attempt_module
from voltfold.service.jobs import store as store_module
from voltfold.service.jobs.attempt import MAX_LOSSES, Attempt, SupersededError
from voltfold.service.jobs.child import run_attempt
from voltfold.service.jobs.kinds import spec_of
from voltfold.service.jobs.kinds.train import TrainJob
from voltfold.service.jobs.leases import LeaseWatcher, holding
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.store import ModelVersion
from voltfold.service.stores import Stores

ONE = {"x": torch.ones(2)}


def test_a_checkpoint_reads_back_even_if_its_tensors_share_memory(next_attempt):
    table = torch.arange(6.0, dtype=torch.float64, requires_grad=True).reshape(2, 3)
    saved = {"table": table, "turned": table.T, "epoch": torch.tensor(4), "none": torch.zeros(0)}
    next_attempt().checkpoints("data").save("fit-1", saved)
    checkpoints = next_attempt().checkpoints("data")
    torch.testing.assert_close(checkpoints.load("fit-1"), saved, rtol=0, atol=0)
    assert checkpoints.load("fit-2") is None


def test_checkpoints_of_other_data_are_never_used(next_attempt, jobs):
    first = next_attempt()
    first.checkpoints("ten runs").save("fit", ONE)
    first.progress.report(0.5, "fitting", 1.0)
    second = next_attempt()
    assert second.checkpoints("eleven runs").load("fit") is None
    second.progress.report(0.1, "reading")
    assert (jobs.progress("a").share, jobs.progress("a").losses) == (0.1, ())
    assert "starting over" in jobs.log_tail("a")


def test_a_damaged_checkpoint_costs_only_its_part(next_attempt, jobs):
    checkpoints = next_attempt().checkpoints()
    for key in ("first", "second"):
        checkpoints.save(key, ONE)
    [path] = jobs.folder("a").rglob("second.safetensors")
    path.write_bytes(path.read_bytes()[:-3])
    assert checkpoints.load("second") is None
    torch.testing.assert_close(checkpoints.load("first"), ONE)


@pytest.mark.parametrize("fate", ["taken over", "cancelled", "queued again"])
def test_an_attempt_that_lost_its_job_writes_nothing(next_attempt, jobs, fate):
    old = next_attempt()
    checkpoints = old.checkpoints()
    {
        "taken over": next_attempt,
        "cancelled": lambda: jobs.cancel("a"),
        "queued again": lambda: jobs.interrupt("a", 1, "its worker died"),
    }[fate]()
    before = jobs.get("a"), sorted(jobs.folder("a").rglob("*"))
    for write in (
        lambda: checkpoints.save("fit", ONE),
        lambda: old.progress.report(0.5, "fitting"),
        old.commit,
        lambda: old.finish({"model": "mine@1"}),
    ):
        with pytest.raises(SupersededError):
            write()
    assert (jobs.get("a"), sorted(jobs.folder("a").rglob("*"))) == before


def test_an_attempt_that_waited_for_the_lock_does_not_bring_a_deleted_job_back(
    next_attempt, jobs, data_dir, monkeypatch
):
    attempt, locked = next_attempt(), store_module.locked
    jobs.cancel("a")

    def once_it_is_deleted(*arguments, **_):
        jobs.delete("a")
        return locked(*arguments)

    monkeypatch.setattr(store_module, "locked", once_it_is_deleted)
    with pytest.raises(NotFoundError):
        attempt.progress.report(0.5, "fitting")
    jobs.interrupt("a", 1, "its worker died")
    listing = JobStore(data_dir).page(10)
    assert (listing.jobs, listing.unreadable) == ([], {})


def test_a_cancel_after_the_commit_is_too_late_and_says_so(next_attempt, jobs):
    attempt, answers = next_attempt(), []

    def cancel():
        try:
            answers.append(jobs.cancel("a"))
        except ConflictError as error:
            answers.append(str(error))

    attempt.commit()
    canceller = threading.Thread(target=cancel)
    canceller.start()
    canceller.join(0.3)
    attempt.finish({"model": "mine@1"})
    canceller.join()
    assert answers == ["id: job a has already succeeded."]


def test_progress_never_goes_back_and_repeated_work_replaces_its_losses(
    next_attempt, jobs, monkeypatch
):
    monkeypatch.setattr(attempt_module, "REPORT_EVERY_S", 0)
    first = next_attempt()
    for share in (0.1, 0.2, 0.3, 0.4):
        first.progress.report(share, "fitting", 1 - share)
    assert jobs.progress("a").time_left_s is not None
    second = next_attempt()
    second.progress.report(0, "simulating")
    second.progress.report(0.25, "fitting", float("nan"))
    second.progress.report(0.3, "fitting", 0.7)
    progress = jobs.progress("a")
    assert (progress.share, progress.time_left_s) == (0.4, None)
    assert [(p.attempt, p.progress) for p in progress.losses] == [(1, 0.1), (1, 0.2), (2, 0.3)]


def test_a_long_loss_history_is_thinned_evenly(next_attempt, jobs):
    attempt = next_attempt()
    for step in range(20_000):
        attempt.progress.report(step / 20_000, "fitting", 1 / (step + 1))
    attempt.finish({})
    shares = torch.tensor([point.progress for point in jobs.progress("a").losses])
    assert len(shares) <= MAX_LOSSES
    assert (shares[0], shares[-1]) == (0, pytest.approx(1, abs=1e-3))
    assert 0 < shares.diff().min() <= shares.diff().max() < 0.005


def test_a_bug_in_a_job_becomes_its_error(next_attempt, jobs, data_dir, monkeypatch):
    monkeypatch.setattr(TrainJob, "run", lambda *_: 1 / 0)
    run_attempt(data_dir, "a", next_attempt().number, "cpu")
    assert jobs.get("a").status == "failed"
    assert jobs.get("a").error.startswith("ZeroDivisionError: division by zero")


def test_a_crash_after_saving_the_model_makes_no_second_version(next_attempt, data_dir):
    stores, spec = Stores.at(data_dir), spec_of(QUICK | {"model": "mine", "epochs": 2})
    first = next_attempt()
    lost = spec.run(stores, first)
    first._held.close()  # as its death would
    second = next_attempt()
    result = spec.run(stores, second)
    second.finish(result)
    assert result == lost | {"typical_error": pytest.approx(lost["typical_error"])}
    assert stores.models.versions("mine") == [1]
    assert stores.models.origin(ModelVersion("mine", 1)).job == "a"


def test_a_lease_lasts_while_it_is_held_and_renewed(tmp_path):
    path, watcher = tmp_path / "lease", LeaseWatcher(lease_s=0)
    with holding(path):
        for touched_s in (2e9, 1, 2):  # whatever the holder's clock says
            os.utime(path, (touched_s, touched_s))
            assert LeaseWatcher().lapse(path) is None
        assert "silent" in wait_for(lambda: watcher.lapse(path), "the lease to lapse")
        os.utime(path, (3, 3))
        assert watcher.lapse(path) is None
    assert watcher.lapse(path) == "its worker died"


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["start", "crash", "cancel", "finish", "finish old"]), max_size=14))
def test_in_any_order_of_events_a_job_ends_once_and_by_its_latest_attempt(tmp_path_factory, steps):
    jobs, attempts, ending = JobStore(tmp_path_factory.mktemp("data")), [], None
    job = jobs.create(Job(id="a", request={}, created=now()))
    for step in steps:
        try:
            if step == "start" and job.status == "queued":
                number = jobs.save(job, status="running", attempt=job.attempt + 1).attempt
                attempts.append(Attempt(jobs, "a", number))
            elif step == "crash":
                jobs.interrupt("a", job.attempt, "its worker died")
            elif step == "cancel":
                jobs.cancel("a")
            elif step.startswith("finish") and attempts:
                attempt = attempts[0 if step == "finish old" else -1]
                attempt.finish({"by": attempt.number})
        except (SupersededError, ConflictError):
            assert jobs.get("a") == job
        job = jobs.get("a")
        assert ending in (None, job)
        ending = job if job.finished else None
        assert job.result == ({"by": job.attempt} if job.status == "succeeded" else None)
