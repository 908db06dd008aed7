"""The Jobs and Schedules views, which change by themselves."""

import re
from dataclasses import replace

from playwright.sync_api import expect

from grid_cases.recordings import samples as recorded
from service.dashboard.browsing import SLOW, another_version, choose, press, region, unfold
from voltfold.service.jobs.records import Job, now


def test_training_shows_its_loss_and_can_be_cancelled(page, served):
    def train(epochs):
        page.goto("/#/models?grid=ieee14")
        page.get_by_label("Model name").fill("small")
        page.get_by_text("Settings", exact=True).click()
        page.get_by_role("combobox", name="Architecture").select_option("dense")
        for label, value in {"Horizon": 1, "Runs": 10, "Epochs": epochs, "Width": 8}.items():
            page.get_by_role("spinbutton", name=label).fill(str(value))
        press(page, "Train")
        return region(page, "Train small on simulated runs of ieee14")

    job = train(100_000)
    expect(job.get_by_role("progressbar")).to_be_visible()
    press(page, "Cancel job")
    expect(job).to_contain_text("cancelled")
    press(page, "Delete job")
    expect(region(page, "Job")).to_contain_text("Choose a job")
    assert served.jobs.counts()["cancelled"] == 0
    job = train(5)
    expect(job).to_contain_text("succeeded", **SLOW)
    expect(job.get_by_role("img", name="Training loss").locator("canvas")).to_be_visible()
    job.get_by_role("link", name="small@1").click()
    expect(region(page, "Card of small@1")).to_contain_text("dense")
    assert served.models.versions("small") == [1]


def add_job(served, job_id, **fields):
    request = {"kind": "train", "model": job_id, "grid": "ieee14"}
    served.jobs.create(Job(id=job_id, request=request, created=now(), status="succeeded", **fields))


def test_a_jobs_link_opens_the_version_that_it_made(page, served):
    served.models.set_alias("production", another_version(served, "linked"))
    add_job(served, "linked", result={"model": str(another_version(served, "linked"))})
    page.goto("/#/jobs?id=linked")
    page.get_by_role("link", name="linked@2").click()
    expect(region(page, "Card of linked@2")).to_be_visible()


def test_polling_outlasts_an_outage_and_leaves_a_click_alone(page, served):
    add_job(served, "first")
    page.route("**/v1/jobs?*", lambda route: route.abort())
    page.goto("/#/jobs")
    expect(messages := page.get_by_label("Messages")).to_contain_text("Trying again")
    page.expected.append("ERR_FAILED")
    page.unroute("**/v1/jobs?*")
    expect(messages).to_be_empty()
    page.get_by_role("link", name="Train first").hover()
    page.mouse.down()
    add_job(served, "second")
    with page.expect_response(lambda reply: "v1/jobs?" in reply.url and "second" in reply.text()):
        pass
    page.wait_for_timeout(100)  # in which the table would be drawn again
    page.mouse.up()
    expect(region(page, "Train first on simulated runs of ieee14")).to_be_visible()


def test_a_scheduled_study_shows_when_it_fired_and_is_paused_and_deleted(page, served):
    page.goto("/#/schedules")
    choose(page, "Job", "Study")
    choose(page, "Model", "ieee14-droop")
    page.get_by_label("Run for").fill("1")
    choose(page, "Repeat", "Every Monday")
    page.get_by_label("At", exact=True).fill("06:30")
    page.get_by_label("Time zone").fill("UTC")
    press(page, "Add schedule")
    table = page.get_by_role("table", name="Schedules")
    expect(table).to_contain_text(
        re.compile(r"Every Monday at 06:30, UTC.* 12:00 GMT\+5:30Not yet")
    )
    [schedule] = served.schedules.all()[0]
    served.schedules.fire_due(schedule.next_run)
    served.reconciler.wake()
    table.get_by_role("link", name="N-1 study of ieee14-droop").click()
    expect(table).to_contain_text("succeeded", **SLOW)
    jobs = page.get_by_role("table", name="Jobs of the chosen schedule")
    expect(jobs).to_contain_text(re.compile(r"12:00 GMT.*\d+ insecure"))
    press(page, "Pause")
    expect(table).to_contain_text("paused")
    press(page, "Delete")
    expect(page.get_by_text("No schedule yet")).to_be_visible()
    jobs.get_by_role("link").first.click()
    expect(page.get_by_role("link", name="Open the ranked table")).to_be_visible()


def test_a_scheduled_training_learns_from_what_its_model_did(page, served):
    served.grids.add(replace(recorded.ring(), name="nightly-grid"))
    runs = {
        "name": "runs.npz",
        "mimeType": "application/zip",
        "buffer": recorded.many_runs([[recorded.step(2)]]),
    }
    fields = {"name": "nightly-runs", "grid": "nightly-grid", "file": runs}
    assert page.request.post("/v1/datasets", multipart=fields).ok
    another_version(served, "nightly", dataset="nightly-runs")
    page.goto("/#/schedules")
    source = page.get_by_role("combobox", name="Learn from")
    expect(source).to_have_value("")
    page.get_by_label("Model name").fill("nightly")
    with page.expect_response(lambda reply: reply.request.method == "POST") as reply:
        press(page, "Add schedule")
    job = {"kind": "train", "model": "nightly", "grid": "nightly-grid", "dataset": "nightly-runs"}
    assert reply.value.request.post_data_json["job"] == job
    expect(page.get_by_role("alert")).to_contain_text(re.compile("^Recordings: .*has 1"))
    assert "422" in page.errors.pop()
    served.deletions.delete_dataset("nightly-runs")


def test_an_augmentation_is_scheduled_with_its_ranges(page, served):
    page.goto("/#/schedules")
    choose(page, "Job", "Augmentation")
    unfold(page, "Ranges")
    page.get_by_label("Inertia from").fill("0.3")
    page.get_by_label("Inertia to").fill("1.2")
    press(page, "Add schedule")
    expect(page.get_by_role("table", name="Schedules")).to_contain_text("Augment ieee39-machines")
    [schedule] = served.schedules.all()[0]
    assert schedule.job["scale"] == {"inertia_s": [0.3, 1.2]}
