"""GET /v1/jobs/{id}/report."""

import threading
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.routes.studies import finished_study
from voltfold.service.studies.report.page import MOST_ROWS, POLICY, USUAL_ROWS, report_of

router = APIRouter(prefix="/v1/jobs", tags=["studies"])
_ONE_AT_A_TIME = threading.Lock()  # each rolls scenarios out, beside the rollouts' own queue


@router.get("/{job_id}/report", response_class=HTMLResponse)
def get_report(
    job_id: str, services: ServicesDep, rows: Annotated[int, Query(ge=1, le=MOST_ROWS)] = USUAL_ROWS
) -> HTMLResponse:
    """A study as one page that needs nothing else, with so many of its worst `rows`."""
    results = finished_study(services, job_id)
    with _ONE_AT_A_TIME:
        job = services.jobs.get(job_id)
        page = report_of(
            job.request,
            results,
            services.stores,
            ended=job.ended or job.created,
            job_id=job.id,
            most_rows=rows,
        )
    headers = {
        "Content-Security-Policy": POLICY,
        "Content-Disposition": f'inline; filename="study-{job.id}.html"',
    }
    return HTMLResponse(page, headers=headers)
