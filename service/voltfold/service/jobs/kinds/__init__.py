"""The kinds of job. To add one, write a `JobSpec` in a file of its own and list it in `_Kinds`."""

from typing import Annotated, get_args

from pydantic import PlainValidator, SerializeAsAny

from voltfold.grid_cases.wording import some_of
from voltfold.service.jobs.kinds.augment import AugmentJob
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.kinds.study import StudyJob
from voltfold.service.jobs.kinds.train import SystemTrainJob, TrainJob

_Kinds = TrainJob | AugmentJob | StudyJob

KINDS: dict[str, type[JobSpec]] = {
    get_args(spec.model_fields["kind"].annotation)[0]: spec for spec in get_args(_Kinds)
}


def spec_of(request: object) -> JobSpec:
    """Not pydantic's tagged union, whose errors would name `train.grid` for `grid`."""
    if isinstance(request, JobSpec):
        return request
    kind = request.get("kind") if isinstance(request, dict) else None
    if not isinstance(request, dict) or not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f'must be a JSON object whose "kind" is one of: {some_of(list(KINDS))}')
    if kind == "train" and "system" in request:
        return SystemTrainJob.model_validate(request)
    return KINDS[kind].model_validate(request)


JobRequest = Annotated[
    SerializeAsAny[JobSpec], PlainValidator(spec_of, json_schema_input_type=_Kinds | SystemTrainJob)
]
