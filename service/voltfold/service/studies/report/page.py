"""Gathers what the template shows."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version as release_of
from pathlib import Path
from typing import Any

import jinja2
import orjson

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import with_names
from voltfold.grid_cases.stored import UnreadableError
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.screening.criteria import KINDS, Limits
from voltfold.models.grid.screening.verdicts import COLLAPSE, ISLANDED, LOST_LOAD, POLE_SLIP
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.limits import ACCEPTED
from voltfold.service.stores import Stores
from voltfold.service.studies.basis import Basis
from voltfold.service.studies.report import charts
from voltfold.service.studies.report.worst_cases import Case, worst_cases
from voltfold.service.studies.results import Results
from voltfold.service.studies.row_scenarios import subject_of
from voltfold.service.studies.settings import StudySettings
from voltfold.service.studies.summary import Summary

USUAL_ROWS, MOST_ROWS = 500, 10_000
# The browser itself then refuses scripts and anything from elsewhere, also in a saved copy.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
CAUSES = {
    POLE_SLIP: "loss of synchronism",
    COLLAPSE: "voltage collapse",
    ISLANDED: "the grid splits",
    LOST_LOAD: "load is cut off",
}
DECIMALS = {"pu": 3, "Hz": 3, "Hz/s": 2, "s": 2, "degrees": 1, "%": 1}
_LONG_FIELDS = (
    "scenarios",
    "contingency_list",
)  # of a request; the page says only that they were given


def report_of(
    request: dict[str, Any],
    results: Results,
    stores: Stores,
    *,
    ended: datetime,
    job_id: str | None = None,
    most_rows: int = USUAL_ROWS,
) -> str:
    summary, subject = results.summary(), None
    rows = [orjson.loads(row) for row in results.rows(results.ranks()[:most_rows])]
    with suppress(InputError, UnreadableError):
        subject = subject_of(results, stores)
    basis = results.basis() or _present_basis(summary, subject, stores)
    grid = subject.grid if isinstance(subject, Surrogate) else subject
    cases, no_curves = _curves(request, summary, rows, subject, stores)
    fields = request.keys() & StudySettings.model_fields.keys() - set(_LONG_FIELDS)
    others = summary.model_dump(include={"recovery_envelope", "voltage_levels"})
    limits = Limits.model_validate(summary.limits | others)
    return _template().render(
        summary=summary,
        settings=StudySettings.model_validate({k: request[k] for k in fields}, context=ACCEPTED),
        given={name for name in _LONG_FIELDS if request.get(name)},
        basis=basis,
        rows=rows,
        bounded=limits.bounded,
        cases=cases,
        no_curves=no_curves,
        named=lambda text: with_names(grid, text) if grid else text,
        job_id=job_id,
        ended=ended,
    )


def _present_basis(
    summary: Summary, subject: Surrogate | Grid | None, stores: Stores
) -> Basis | None:
    """For a study of release 0.1.0, which kept none. It was always of a model."""
    if not isinstance(subject, Surrogate):
        return None
    return Basis.of(subject.grid, stores.models.card(stores.models.resolve(str(summary.model))), {})


def _curves(
    request: dict[str, Any],
    summary: Summary,
    rows: list[dict[str, Any]],
    subject: Surrogate | Grid | None,
    stores: Stores,
) -> tuple[list[Case], str | None]:
    """Also why some or all are missing."""
    if subject is None:
        what = f"model {summary.model}" if summary.model else f"grid {summary.grid}"
        return [], f"There are no curves, since the {what} is no longer as it was in the study."
    try:
        cases, gone = worst_cases(request, summary, rows, subject, stores)
    except (InputError, UnreadableError) as error:
        return [], f"The scenarios can no longer be rolled out. {error}"
    if gone:
        return cases, f"Snapshot {some_of(gone)} is no longer stored, so its rows have no curves."
    return cases, None if cases else "The worst scenarios end at once, so they have no curves."


def _figure(value: float | None, decimals: int) -> str:
    return "\u2013" if value is None else f"{value:z,.{decimals}f}"


def _share(value: float | None) -> str:
    """Small ones keep two digits."""
    if value is None:
        return "\u2013"
    return f"{100 * value:.2g}%" if value < 0.1 else f"{value:.0%}"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": _figure,
        "share": _share,
        "whole": "{:,.0f}".format,
        "short": "{:g}".format,
        "sentence": lambda text: text[:1].upper() + text[1:],
        "time": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        "some_of": some_of,
        "as_sent": lambda record: json.dumps(record.model_dump(exclude_unset=True)),
    }
    environment.globals |= {"KINDS": KINDS, "CAUSES": CAUSES, "POLICY": POLICY, "FRAME": charts}
    environment.globals |= {"DECIMALS": DECIMALS, "release": release_of("voltfold")}
    return environment.get_template("report.html")
