"""The loop with the user's simulator: which runs to make, and a model beside them."""

import threading
from typing import Annotated

from fastapi import APIRouter, Query, Response

from voltfold.models.grid.screening.criteria import Measures
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.routes.studies import finished_study
from voltfold.service.api.schemas.datasets import RunsUpload
from voltfold.service.api.uploads import MULTIPART, TextOrFile, content_of
from voltfold.service.studies.comparisons import Compared, compared
from voltfold.service.studies.next_runs import (
    MOST_RUNS,
    USUAL_RUNS,
    ListedRun,
    NextRuns,
    next_runs,
)
from voltfold.service.validation_errors import parsed

router = APIRouter(prefix="/v1", tags=["reference runs"])
Count = Annotated[int, Query(ge=1, le=MOST_RUNS)]
_ONE_AT_A_TIME = threading.Lock()  # each takes seconds, beside the rollouts' own queue


class ComparisonUpload(RunsUpload):
    model: str
    """`name`, `name@3` or `name@alias`."""
    buses: str = ""
    """Those whose curves to give, such as `7,8`. By default, four that tell most in each run."""
    measures: TextOrFile = None
    """JSON, as in a study."""
    leave_out_failed: bool = True
    """Compares the runs that pass their checks, and reports the others if those are fewer."""


@router.get("/jobs/{job_id}/next-runs")
def get_next_runs(job_id: str, services: ServicesDep, count: Count = USUAL_RUNS) -> NextRuns:
    """The runs of your simulator from which training would learn most about the unsure rows."""
    results = finished_study(services, job_id)
    with _ONE_AT_A_TIME:
        return next_runs(services.jobs.get(job_id).request, results, services.stores, count)


@router.get("/jobs/{job_id}/next-runs/events.json", response_model=dict[str, ListedRun])
def get_events_file(job_id: str, services: ServicesDep, count: Count = USUAL_RUNS) -> Response:
    """Only their `events`, as the file that a dataset takes back."""
    return Response(
        get_next_runs(job_id, services, count).events_file(),
        headers={"Content-Disposition": 'attachment; filename="events.json"'},
        media_type="application/json",
    )


@router.post("/comparisons")
def compare(form: Annotated[ComparisonUpload, MULTIPART], services: ServicesDep) -> Compared:
    """A model beside reference runs, which are checked as for a dataset. Nothing is stored."""
    version = services.models.resolve(form.model)
    model, card = services.models.load(version), services.models.card(version)
    measures = parsed(Measures, content_of(form.measures) or "{}", "measures")
    buses = [bus.strip() for bus in form.buses.split(",") if bus.strip()]
    with _ONE_AT_A_TIME:
        upload = form.checked_against(model.grid, services)
        return compared(str(version), model, card.dataset, upload, buses, measures)
