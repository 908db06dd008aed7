"""The results of a `study` job."""

import threading
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, cast

import orjson
from fastapi import APIRouter, Header, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import JsonValue

from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.responses import prefers
from voltfold.service.api.schemas.jobs import Page
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.inference.array_forms import Rectangular
from voltfold.service.inference.requests import ScenarioIn
from voltfold.service.jobs.kinds.study import StudyJob
from voltfold.service.limits import ACCEPTED
from voltfold.service.services import Services
from voltfold.service.studies.results import Results
from voltfold.service.studies.rows import as_csv
from voltfold.service.studies.study import Study

router = APIRouter(prefix="/v1/jobs", tags=["studies"])
CSV = "text/csv"
PAGE_ROWS, MAX_PAGE_ROWS = 1000, 10_000
_ONE_WHOLE_REQUEST = threading.Lock()  # in memory at a time, as each may take a gigabyte


def _results(services: Services, job_id: str) -> Results:
    job = services.jobs.record(job_id)
    if job.request["kind"] != "study":
        raise NotFoundError("id", f"job {job_id} is not a study; its result is in the job itself.")
    if job.status != "succeeded":
        way_out = "submit it again" if job.finished else "wait until it has succeeded"
        raise ConflictError("id", f"study {job_id} is {job.status} and has no results; {way_out}.")
    return Results(services.jobs.folder(job_id))


def _rows(results: Results, ranks: list[range], offset: int, limit: int | None) -> Iterator[bytes]:
    """The offset and the limit count through all of the ranges."""
    for each in ranks:
        taken = each[offset:][:limit]
        yield from results.rows(taken)
        offset, limit = max(offset - len(each), 0), limit and limit - len(taken)


@router.get("/{job_id}/results", response_model=Page, responses={200: {"content": {CSV: {}}}})
def get_results(
    job_id: str,
    services: ServicesDep,
    verdict: Annotated[list[Verdict] | None, Query(description="Repeat it for several.")] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=1, le=MAX_PAGE_ROWS)] = None,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """A page of 1000 rows by default. With `Accept: text/csv`, all rows by default."""
    results, headers = _results(services, job_id), {"Vary": "Accept"}
    ranks = [results.ranks(each) for each in VERDICTS if each in (verdict or VERDICTS)]
    if prefers(accept, CSV):
        rows = _rows(results, ranks, offset, limit)
        first = list(islice(rows, 1))  # while an error can still be told
        headers["Content-Disposition"] = f'attachment; filename="study-{job_id}.csv"'
        return StreamingResponse(as_csv(chain(first, rows)), headers=headers, media_type=CSV)
    page, total = list(_rows(results, ranks, offset, limit or PAGE_ROWS)), sum(map(len, ranks))
    content = {
        "rows": [orjson.loads(row) for row in page],
        "total": total,
        "next_offset": offset + len(page) if offset + len(page) < total else None,
    }
    return Response(orjson.dumps(content), headers=headers, media_type="application/json")


@router.get("/{job_id}/scenarios/{number}", response_model_exclude_none=True)
def get_scenario(
    job_id: str, number: Annotated[int, Path(ge=0)], services: ServicesDep
) -> ScenarioIn:
    """A row's scenario, as `/v1/rollouts` takes it. A study keeps no curves: this gives them."""
    summary = _results(services, job_id).summary()
    if number >= summary.scenarios:
        raise NotFoundError("number", f"this study's scenarios are 0 to {summary.scenarios - 1}.")
    with _ONE_WHOLE_REQUEST:
        request = services.jobs.get(job_id).request
        if isinstance(request.get("scenarios"), list):
            request["scenarios"] = cast(list[JsonValue], request["scenarios"])[number : number + 1]
    settings = StudyJob.model_validate(request, context=ACCEPTED)
    if settings.scenarios:
        [listed] = settings.scenarios
        return ScenarioIn.model_construct(
            **{name: getattr(listed, name) for name in ScenarioIn.model_fields}
        )
    [(_, scenario)] = Study.of(settings, services.stores, summary.model).scenarios(
        range(number, number + 1)
    )
    start = scenario.voltages
    voltages = (
        None if start is None else Rectangular(re=start.real.tolist(), im=start.imag.tolist())
    )
    return ScenarioIn.model_validate(
        {"voltages": voltages, "events": scenario.events, "parameters": scenario.parameters},
        context=ACCEPTED,
    )
