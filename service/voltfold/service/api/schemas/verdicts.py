"""A request for verdicts, which is the part of a study that is quick to answer, and its reply."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, create_model

from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.criteria import Measures
from voltfold.service.inference.array_forms import Many
from voltfold.service.limits import AtMost
from voltfold.service.studies.rows import Row
from voltfold.service.studies.settings import NamedScenario, StudySettings

# The others make scenarios or search among them, which takes a job's time and the admin key.
_OF_A_STUDY = {
    *("model", "grid", "snapshot", "dispatch", "start", "t_end_s"),
    *("limits", "default_limits", "measures", "accept_assumed", "modes"),
}
_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in StudySettings.model_fields.items()
    if name in _OF_A_STUDY
}
if TYPE_CHECKING:
    _Settings = Strict
else:
    _Settings = create_model("Settings", __base__=Strict, **_FIELDS)


class VerdictRequest(_Settings):
    scenarios: Annotated[
        Many[NamedScenario], Field(min_length=1), AtMost(lambda limits: limits.verdict_scenarios)
    ]

    def as_study(self) -> StudySettings:
        return StudySettings.model_construct(self.model_fields_set, **dict(self))


class VerdictReply(Strict):
    model: str | None
    """The version that answered; null for a grid's own devices."""
    grid: str
    t_end_s: float
    limits: dict[str, float]
    """All that applied."""
    measures: Measures
    rows: list[Row]
    """In the order of the scenarios."""
