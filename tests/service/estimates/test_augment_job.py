"""The `augment` job and its gate, and the commands that train and augment a fleet."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from service.api.calls import refusal
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.models.grid.estimation.settings import FleetSettings
from voltfold.models.grid.estimation.training import fleet as training
from voltfold.models.grid.estimation.training.validation import validated
from voltfold.models.hybrid.aphynity import Aphynity
from voltfold.models.progress import Progress
from voltfold.service.cli import main
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds import spec_of
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.promotion import Candidate, judge, publish
from voltfold.service.stores import Stores

FLEET = "ieee14-fleet"
EXAMPLE = {"kind": "augment", "model": FLEET, "ranges": {"k_p": [3.5, 9.5], "tau_p_s": [0.4, 5.5]}}
SMALL = {"runs": 20, "epochs": 4}


@pytest.fixture(scope="module")
def small():
    """A quick model that has not been augmented."""
    settings = FleetSettings(learner="aphynity", **SMALL)
    return training.train_fleet(BUILTIN_GRIDS["ieee14-droop"](), settings, Progress())


@pytest.fixture
def stores(data_dir):
    return Stores.at(data_dir)


def candidate(model, card):
    return Candidate(model, card)


def blurred(model):
    """The same decoder, with an encoder whose answers are all too large."""
    name, own = "estimator.4.bias", model.encoder.weights
    weights = own | {name: own[name] + [1.0, 1.0, 0, 0]}
    return replace(model, encoder=model.encoder._replace(weights=weights))


def test_the_example_and_the_defaults_are_accepted_and_can_be_scheduled(client):
    for job in (EXAMPLE, {"kind": "augment", "model": f"{FLEET}@1"}):
        assert client.post("/v1/jobs", json=job).status_code == 202
    assert (
        client.post("/v1/schedules", json={"cron": "0 2 * * *", "job": EXAMPLE}).status_code == 201
    )


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"model": "ieee14-droop"}, "ranges.k_p", "no unit of this model has it"),
        ({"scale": {"k_p": [0.5, 2]}}, "scale.k_p", "in ranges too"),
        (
            {"model": "ieee39-machines", "ranges": None, "scale": {"inertia_s": [0.02, 1]}},
            "scale.inertia_s",
            "0.1 to 10 times",
        ),
        ({"ranges": {"k_p": [9, 4]}}, "ranges.k_p", "lowest first"),
        ({"ranges": {"k_p": [0, 9]}}, "ranges.k_p[0]", "0.01"),
        ({"ranges": {"k_q": [1, 2]}}, "ranges.k_q", "not a known field"),
        ({"ranges": {"k_p": [6, 9]}}, "ranges", "must cover"),
        ({"ranges": {"tau_p_s": [0.05, 5]}}, "ranges", "Hz"),
        ({"ranges": {"tau_p_s": [1, 100]}}, "ranges.tau_p_s", "cannot tell"),
    ],
)
def test_a_job_that_cannot_work_is_refused_at_submission(client, change, field, words):
    named, detail = refusal(client.post("/v1/jobs", json=EXAMPLE | change))
    assert named == field
    assert words in detail
    assert client.get("/v1/jobs").json()["jobs"] == []


def test_a_job_resumes_after_a_crash_and_makes_one_promoted_version(
    small, stores, data_dir, monkeypatch
):
    def attempt():
        job = jobs.create(Job(id="a", request=request, created=now()))
        job = jobs.save(job, status="running", attempt=job.attempt + 1)
        return spec_of(request).run(stores, Attempt(jobs, job.id, job.attempt))

    def count_or_crash(learner, misfit):
        epochs.append(misfit)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    # With the good one's card, which the gate must not be reading.
    publish(stores.models, "mine", candidate(blurred(small[0]), small[1]))
    jobs, request, epochs = JobStore(data_dir), EXAMPLE | SMALL | {"model": "mine"}, []
    monkeypatch.setattr(Aphynity, "after_epoch", count_or_crash)
    with pytest.raises(KeyboardInterrupt):
        attempt()
    result = attempt()
    assert len(epochs) == 3 + 2  # the two that were finished are not run again
    assert (result["model"], result["promoted"]) == ("mine@2", True), result
    assert result["ranges"] == EXAMPLE["ranges"]
    assert (attempt()["model"], stores.models.versions("mine")) == ("mine@2", [1, 2])


def test_the_gate_scores_the_encoder_and_guards_the_ranges(small, stores):
    models, (model, card) = stores.models, small
    # With no correction by the networks, which are far from trained on this budget.
    plain = {k: t * (".4." not in k) for k, t in model.encoder.weights.items()}
    model = replace(model, encoder=model.encoder._replace(weights=plain))
    assert publish(models, "mine", candidate(model, card))[1].promoted
    worse = judge(models, "mine", candidate(*validated(blurred(model), card, Progress())), {})
    assert (worse.promoted, ": worse than" in worse.reason) == (False, True)
    narrower = judge(models, FLEET, candidate(model, card), {})
    assert (narrower.promoted, "k_p from 3.5 to 9.5" in narrower.reason) == (False, True)
    plain = models.resolve("ieee14-droop")
    for verdict in (
        judge(models, "mine", candidate(models.load(plain), models.card(plain)), {}),
        judge(models, "ieee14-droop", candidate(model, card), {}),
    ):
        assert (verdict.promoted, "encoder" in verdict.reason) == (False, True)


def test_the_commands_train_and_augment_with_a_progress_bar(stores, data_dir):
    def run(*arguments):
        budget = ["--runs", "20", "--epochs", "2", "--data-dir", str(data_dir)]
        return CliRunner().invoke(main, [*arguments, *budget])

    trained = run("train-fleet", "--model", "mine", "--no-augment")
    assert "Saved mine@1, now in production" in trained.output
    assert "100%" in trained.stderr
    assert "Saved mine@2" in run("augment", "--model", "mine", "--k-p", "3", "8").output
    assert stores.models.card(stores.models.resolve("mine@2")).fleet.ranges.k_p == (3, 8)
    for arguments, words in [
        (["--grid", "ieee14"], "not a droop inverter"),
        (["--tau-p-s", "0.3", "1"], "--no-augment"),
        (["--model", "not a name"], "model:"),
        (["--model", "Mine"], "only in case"),
    ]:
        refused = run("train-fleet", *arguments)
        assert (refused.exit_code, words in refused.output) == (1, True), refused.output
        assert "0%|" not in refused.stderr  # before any training
