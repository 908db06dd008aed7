"""Cron slots, and that each gives one job."""

import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.jobs.schedules import ScheduleStore, next_slot

TRAIN = {"kind": "train", "model": "mine", "grid": "ieee14"}
NOON = datetime(2026, 1, 10, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]

SCHEDULER = """
import logging, sys
from datetime import datetime
from pathlib import Path
from voltfold.service.jobs.store import JobStore
from voltfold.service.jobs.schedules import ScheduleStore

logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
schedules = ScheduleStore(Path(sys.argv[1]), JobStore(Path(sys.argv[1])))
print("ready", flush=True)
schedules.fire_due(datetime.fromisoformat(input()))
"""


@pytest.fixture
def schedules(data_dir, jobs):
    return ScheduleStore(data_dir, jobs)


@pytest.fixture
def hourly(schedules):
    return schedules.add("0 * * * *", "UTC", TRAIN, (), NOON).id


def slots(cron, zone, start, count):
    found = [datetime.fromisoformat(start)]
    for _ in range(count):
        found.append(next_slot(cron, zone, found[-1]))
    return [f"{slot:%d %H:%M}" for slot in found[1:]]


def test_a_time_that_summer_time_skips_or_repeats_fires_once():
    spring = slots("30 2 * * *", "Europe/Berlin", "2026-03-28T00:00Z", 3)
    autumn = slots("30 2 * * *", "Europe/Berlin", "2026-10-24T00:00Z", 3)
    assert spring == ["28 01:30", "29 01:00", "30 00:30"]
    assert autumn == ["24 00:30", "25 00:30", "26 01:30"]
    # Asked during the second 02:15, when the first 02:30 has passed.
    assert slots("30 2 * * *", "Europe/Berlin", "2026-10-25T01:15Z", 1) == ["26 01:30"]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(ZONES), st.integers(0, 22), st.integers(0, 59))
def test_a_daily_schedule_fires_on_each_day_of_a_year_once(zone, hour, minute):
    found = [NOON]
    for _ in range(366):
        found.append(next_slot(f"{minute} {hour} * * *", zone, found[-1]))
    days = [slot.astimezone(ZoneInfo(zone)).date() for slot in found[1:]]
    assert {later - day for day, later in pairwise(days)} == {timedelta(days=1)}


def test_two_schedulers_fire_each_slot_once(schedules, jobs, data_dir):
    ids = [schedules.add("0 * * * *", "UTC", TRAIN, (), NOON).id for _ in range(60)]
    command = [sys.executable, "-P", "-c", SCHEDULER, str(data_dir)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        both = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        assert [scheduler.stdout.readline() for scheduler in both] == ["ready\n"] * 2
        for scheduler in both:
            print((NOON + HOUR).isoformat(), file=scheduler.stdin, flush=True)
        said = "".join(scheduler.stdout.read() for scheduler in both)
    assert [scheduler.returncode for scheduler in both] == [0, 0]
    assert said.count("submitted job") == len(ids)
    assert Counter(job.schedule for job in jobs.page(1000).jobs) == Counter(ids)


def test_a_slot_fires_when_it_is_due_and_not_before(schedules, jobs, hourly):
    schedules.fire_due(NOON + HOUR - timedelta(seconds=1))
    assert jobs.page(1000).jobs == []
    schedules.fire_due(NOON + HOUR)
    [job], schedule = jobs.page(1000).jobs, schedules.get(hourly)
    assert (job.request, job.status, job.schedule) == (TRAIN, "queued", hourly)
    assert (schedule.last_run.job_id, schedule.next_run) == (job.id, NOON + 2 * HOUR)


def test_missed_slots_collapse_into_one(schedules, jobs, hourly):
    schedules.fire_due(NOON + 100.5 * HOUR)
    jobs.cancel(jobs.page(1000).jobs[0].id)
    schedules.fire_due(NOON + 100.6 * HOUR)
    assert (len(jobs.page(1000).jobs), schedules.get(hourly).next_run) == (1, NOON + 101 * HOUR)


def test_a_schedule_does_not_pile_up_behind_its_own_job(schedules, jobs, hourly):
    for hours in (1, 2, 3):
        schedules.fire_due(NOON + hours * HOUR)
    [job] = jobs.page(1000).jobs
    skipped = schedules.get(hourly).last_skipped
    assert (skipped.at, skipped.job_id) == (NOON + 3 * HOUR, job.id)
    jobs.cancel(job.id)
    schedules.fire_due(NOON + 4 * HOUR)
    assert len(jobs.page(1000).jobs) == 2


def test_a_crash_between_the_job_and_the_schedule_repeats_nothing(
    schedules, jobs, hourly, data_dir
):
    path = data_dir / "schedules" / f"{hourly}.json"
    before = path.read_bytes()
    schedules.fire_due(NOON + HOUR)
    path.write_bytes(before)
    schedules.fire_due(NOON + 1.5 * HOUR)
    [job] = jobs.page(1000).jobs
    assert schedules.get(hourly).last_run.job_id == job.id


def test_a_paused_schedule_neither_fires_nor_catches_up(schedules, jobs, hourly):
    schedules.pause(hourly)
    schedules.fire_due(NOON + 5 * HOUR)
    assert schedules.resume(hourly, NOON + 5.5 * HOUR).next_run == NOON + 6 * HOUR
    schedules.fire_due(NOON + 5.5 * HOUR)
    assert jobs.page(1000).jobs == []


def test_a_damaged_schedule_is_shown_stops_no_other_and_can_be_deleted(
    schedules, jobs, hourly, data_dir, client
):
    (data_dir / "schedules" / "bad.json").write_text("{")
    with pytest.raises(UnreadableError, match="Schedule bad cannot be read"):
        schedules.fire_due(NOON + HOUR)
    assert [job.schedule for job in jobs.page(1000).jobs] == [hourly]
    assert list(client.get("/v1/schedules").json()["unreadable"]) == ["bad"]
    assert client.delete("/v1/schedules/bad").status_code == 204


def test_a_schedule_is_created_listed_paused_and_deleted(client):
    body = {"cron": "0 2 * * *", "timezone": "Asia/Kathmandu", "job": TRAIN}
    reply = client.post("/v1/schedules", json=body)
    schedule, url = reply.json(), f"/v1/schedules/{reply.json()['id']}"
    assert (reply.status_code, schedule["job"], schedule["last_run"]) == (201, TRAIN, None)
    assert schedule["next_run"].endswith("T20:15:00Z")
    assert client.get("/v1/schedules").json()["schedules"] == [schedule]
    assert client.post(f"{url}/pause").json() == schedule | {"paused": True, "next_run": None}
    assert f"needed by schedule {schedule['id']}" in client.delete("/v1/models/mine").text
    assert client.post(f"{url}/resume").json()["paused"] is False
    assert [client.delete(url).status_code for _ in range(2)] == [204, 404]
    assert client.delete("/v1/models/mine").status_code == 404


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({"cron": "0 0 2 * * *"}, "cron", "five fields"),
        ({"cron": "61 2 * * *"}, "cron", "bad minute"),
        ({"cron": "0 2 30 2 *"}, "cron", "bad day-of-month"),
        ({"cron": "0 2 */20 * 1#2"}, "cron", "never due"),
        ({"timezone": "Europe/Pariss"}, "timezone", "'Europe/Paris'"),
        ({"timezone": "CEST"}, "timezone", "'Europe/Berlin'"),
        ({"timezone": "Europe"}, "timezone", "IANA"),
        ({"timezone": "../UTC"}, "timezone", "IANA"),
        ({"job": {}}, "job", '"kind"'),
        ({"job": TRAIN | {"grid": "none"}}, "job.grid", "there is no grid"),
        ({"job": TRAIN | {"runs": 1}}, "job.runs", "10"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(client, changes, field, words):
    problem = client.post(
        "/v1/schedules", json={"cron": "0 2 * * *", "job": TRAIN} | changes
    ).json()
    assert problem["field"] == field
    assert words in problem["detail"]
    assert client.get("/v1/schedules").json()["schedules"] == []
