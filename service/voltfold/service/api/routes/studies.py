"""The results of a `study` job."""

import threading
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated

import orjson
from fastapi import APIRouter, Header, Path, Query, Response
from fastapi.responses import StreamingResponse

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.redispatch import RedispatchSettings
from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.responses import prefers
from voltfold.service.api.routes.jobs import submit_job
from voltfold.service.api.schemas.jobs import JobOut, Page
from voltfold.service.api.uploads import MULTIPART, File, TextOrFile, content_of
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.inference.requests import ScenarioIn
from voltfold.service.jobs.kinds.study import StudyJob
from voltfold.service.limits import ACCEPTED
from voltfold.service.services import Services
from voltfold.service.studies.changes import (
    MOST_ROWS,
    Changes,
    compared,
    other_differences,
    previous_study,
)
from voltfold.service.studies.results import Results
from voltfold.service.studies.row_scenarios import row_scenario, row_study, subject_of
from voltfold.service.studies.rows import as_csv
from voltfold.service.studies.settings import LONGEST_LIST, StudySettings, contingency_file
from voltfold.service.studies.summary import Summary
from voltfold.service.validation_errors import parsed

router = APIRouter(prefix="/v1", tags=["studies"])
CSV = "text/csv"
PAGE_ROWS, MAX_PAGE_ROWS = 1000, 10_000
_ONE_WHOLE_REQUEST = threading.Lock()  # in memory at a time, as each may take a gigabyte


class StudyUpload(Strict):
    contingency_list: File
    """A CSV file, a PSS/E .con file or a MATPOWER change table."""
    settings: TextOrFile = None
    """The study's other fields, as JSON."""


@router.post("/studies", status_code=202, response_model=JobOut)
def submit_study(form: Annotated[StudyUpload, MULTIPART], services: ServicesDep) -> Response:
    """Submits a `study` job from a form, with its contingency list as a file."""
    settings = parsed(StudySettings, content_of(form.settings) or "{}", "settings")
    listed = contingency_file(form.contingency_list.file.read(LONGEST_LIST + 1))
    fields = {name: getattr(settings, name) for name in settings.model_fields_set}
    fields |= {"kind": "study", "contingency_list": listed}
    return submit_job(StudyJob.model_validate(fields), services)


def finished_study(services: Services, job_id: str) -> Results:
    job = services.jobs.record(job_id)
    if job.request["kind"] != "study":
        raise NotFoundError("id", f"job {job_id} is not a study; its result is in the job itself.")
    if job.status != "succeeded":
        way_out = "submit it again" if job.finished else "wait until it has succeeded"
        raise ConflictError("id", f"study {job_id} is {job.status} and has no results; {way_out}.")
    return Results(services.jobs.folder(job_id))


def _summary_for_rows(services: Services, job_id: str) -> Summary:
    """Of a study whose rows' scenarios are asked for. On another grid they would be others."""
    results = finished_study(services, job_id)
    if (summary := results.summary()).model is None:
        subject_of(results, services.stores)
    return summary


def _rows(results: Results, ranks: list[range], offset: int, limit: int | None) -> Iterator[bytes]:
    """The offset and the limit count through all of the ranges."""
    for each in ranks:
        taken = each[offset:][:limit]
        yield from results.rows(taken)
        offset, limit = max(offset - len(each), 0), limit and limit - len(taken)


@router.get("/jobs/{job_id}/results", response_model=Page, responses={200: {"content": {CSV: {}}}})
def get_results(
    job_id: str,
    services: ServicesDep,
    verdict: Annotated[list[Verdict] | None, Query(description="Repeat it for several.")] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=1, le=MAX_PAGE_ROWS)] = None,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """A page of 1000 rows by default. With `Accept: text/csv`, all rows by default."""
    results, headers = finished_study(services, job_id), {"Vary": "Accept"}
    ranks = [results.ranks(each) for each in VERDICTS if each in (verdict or VERDICTS)]
    if prefers(accept, CSV):
        rows = _rows(results, ranks, offset, limit)
        first = list(islice(rows, 1))  # while an error can still be told
        headers["Content-Disposition"] = f'attachment; filename="study-{job_id}.csv"'
        return StreamingResponse(as_csv(chain(first, rows)), headers=headers, media_type=CSV)
    page, total = list(_rows(results, ranks, offset, limit or PAGE_ROWS)), sum(map(len, ranks))
    content = {
        "rows": [orjson.Fragment(row) for row in page],
        "total": total,
        "next_offset": offset + len(page) if offset + len(page) < total else None,
    }
    return Response(orjson.dumps(content), headers=headers, media_type="application/json")


@router.get("/jobs/{job_id}/scenarios/{number}", response_model_exclude_none=True)
def get_scenario(
    job_id: str, number: Annotated[int, Path(ge=0)], services: ServicesDep
) -> ScenarioIn:
    """A row's scenario, as `/v1/rollouts` takes it. A study keeps no curves: this gives them."""
    summary = _summary_for_rows(services, job_id)
    with _ONE_WHOLE_REQUEST:
        found = row_scenario(services.jobs.get(job_id).request, summary, number, services.stores)
    return ScenarioIn.model_construct(
        **{name: getattr(found, name) for name in ScenarioIn.model_fields}
    )


@router.post(
    "/jobs/{job_id}/scenarios/{number}/redispatches", status_code=202, response_model=JobOut
)
def find_redispatches(
    job_id: str,
    number: Annotated[int, Path(ge=0)],
    services: ServicesDep,
    body: RedispatchSettings | None = None,
) -> Response:
    """Submits a study of this row alone. Its `result.redispatches` are those that help most."""
    summary = _summary_for_rows(services, job_id)
    with _ONE_WHOLE_REQUEST:
        fields = row_study(services.jobs.get(job_id).request, summary, number, services.stores)
    fields |= {"kind": "study", "redispatch": body or RedispatchSettings()}
    return submit_job(StudyJob.model_validate(fields, context=ACCEPTED), services)


@router.get("/jobs/{job_id}/changes")
def get_changes(job_id: str, services: ServicesDep, since: str | None = None) -> Changes:
    """The verdicts that differ from those of the study `since`.

    By default that is the last one before it of the same model or grid and contingencies.
    """
    ours = finished_study(services, job_id)
    if since is None:
        with _ONE_WHOLE_REQUEST:
            previous = previous_study(services.jobs, services.jobs.record(job_id))
        if previous is None:
            return compared([], [], None)
        since = previous.id
    try:
        theirs = finished_study(services, since)
    except InputError as error:
        raise type(error)("since", error.problem) from None
    if (grid := theirs.summary().grid) != ours.summary().grid:
        raise InputError("since", f"that study is of another grid, {grid!r}.")
    MOST_ROWS.check(max(len(ours.ranks()), len(theirs.ranks())), "id")
    tables = (map(orjson.loads, each.rows(each.ranks())) for each in (ours, theirs))
    with _ONE_WHOLE_REQUEST:
        changes = compared(next(tables), next(tables), since)
    return changes.model_copy(update={"notes": other_differences(ours.summary(), theirs.summary())})
