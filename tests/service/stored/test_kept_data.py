"""What earlier releases stored opens whole. If this fails, mend the code and never kept/."""

import csv
import io
import re
from pathlib import Path

import pytest

from service.stored.kept_data import KEPT, LISTINGS, answers_of, ask, assert_as_recorded
from voltfold.service.jobs.child import run_attempt
from voltfold.service.jobs.records import now
from voltfold.service.studies.rows import Row

# Locks and the index of jobs are empty.
NO_CONTENT = re.compile(r".*/\.lock|jobs/[^/]+/\.lease-\d+|jobs/\.index-1/.*|.*/\.claim-\d+")
# Only a running job reads these, and one that another release began may start over.
WORKING_FILES = re.compile(r"jobs/[^/]+/(checkpoints/.*|results/plan\.json)")


def test_every_file_is_opened_and_every_answer_is_as_recorded(kept, client, data_dir, monkeypatch):
    files = {
        path.relative_to(data_dir).as_posix() for path in data_dir.rglob("*") if path.is_file()
    }
    empty = set(filter(NO_CONTENT.fullmatch, files))
    assert not [name for name in empty if (data_dir / name).stat().st_size]
    opened, real_open = set(), io.open

    def noting_open(file, *arguments, **options):
        if isinstance(file, Path) and file.is_relative_to(data_dir):
            opened.add(file.relative_to(data_dir).as_posix())
        return real_open(file, *arguments, **options)

    monkeypatch.setattr(io, "open", noting_open)
    listed = set()
    for kind in LISTINGS:
        listing = client.get(f"/v1/{kind}").json()
        assert listing["unreadable"] == {}
        listed |= {f"{kind}/{entry.get('name') or entry['id']}" for entry in listing[kind]}
    for question in answers_of(kept):
        status, answer = ask(client, question)
        assert status == 200, answer
        assert_as_recorded(answer, question)
        assert question["item"].removesuffix(".json") in listed
    assert [name for name in files - empty - opened if not WORKING_FILES.fullmatch(name)] == []


def test_its_studys_rows_have_every_field_in_json_and_csv(kept, client):
    [path] = [q["path"] for q in answers_of(kept) if q["path"].endswith("/results")]
    summary = client.get(path.removesuffix("/results")).json()["result"]
    rows = [Row.model_validate(row) for row in client.get(path).json()["rows"]]
    table = csv.DictReader(client.get(path, headers={"Accept": "text/csv"}).text.splitlines())
    assert [float(line["error_share"]) for line in table] == [row.error_share for row in rows]
    assert summary["error_share"] in {row.error_share for row in rows}


def test_its_recordings_are_those_of_its_grids(kept, services):
    for name in services.datasets.names():
        contents, grid = services.datasets.contents(name), services.datasets.checked_grid(name)
        for run, entry in zip(services.datasets.load(name).runs, contents.runs, strict=True):
            assert run.voltages.shape == (entry.frames, grid.size)
            assert run.voltages[0] == pytest.approx(grid.operating_point, abs=1e-8)


def test_its_history_of_versions_holds_and_its_archive_is_imported(kept, client):
    archive = (KEPT / kept / "exported.zip").read_bytes()
    imported = client.post("/v1/models/local/versions", files={"file": archive}).json()
    assert imported == {"model": "local@5", "version": 5, "notes": []}  # 4 was deleted
    assert client.post("/v1/models/local/rollback").json()["aliases"]["production"] == 1


def test_its_unfinished_jobs_go_on_and_its_schedule_fires(kept, client, services, data_dir):
    services.reconciler.sweep()  # finds that the running one has lost its worker
    unfinished = services.jobs.unfinished()
    assert [job.status for job in unfinished] == ["queued", "queued"]
    for job in unfinished:
        services.jobs.save(job, status="running", attempt=job.attempt + 1)
        run_attempt(data_dir, job.id, job.attempt + 1, "cpu")
        assert services.jobs.get(job.id).status == "succeeded", services.jobs.log_tail(job.id)
        assert "damaged" not in services.jobs.log_tail(job.id)
    [due] = [schedule for schedule in services.schedules.all()[0] if schedule.next_run]
    services.schedules.fire_due(max(due.next_run, now()))
    assert [job.request for job in services.jobs.unfinished()] == [due.job]
