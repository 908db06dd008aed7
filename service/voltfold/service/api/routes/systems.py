"""/v1/systems."""

import math

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.plugin import SystemPlugin
from voltfold.models.systems.registry import (
    BrokenPluginError,
    UnknownSystemError,
    load_plugin,
    package_of,
    system_names,
)
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.middleware.admission import CLAIM
from voltfold.service.api.responses import OR_NPZ, arrays_response, prefers_npz, unless_disconnected
from voltfold.service.api.schemas.rollouts import trust_report
from voltfold.service.api.schemas.systems import (
    SystemEntry,
    SystemEstimateReply,
    SystemEstimateRequest,
    SystemList,
    SystemRolloutReply,
    SystemRolloutRequest,
    SystemScenarioIn,
    to_json,
    to_npz,
)
from voltfold.service.errors import NotFoundError
from voltfold.service.inference.metrics import Served
from voltfold.service.inference.npz import Pieces
from voltfold.service.registry.store import ModelStore, ModelVersion

router = APIRouter(prefix="/v1/systems", tags=["systems"], route_class=LargeJsonRoute)
_NPZ_BYTES_PER_VALUE, _JSON_BYTES_PER_VALUE = 24, 48  # of memory, with the copies on the way


@router.get("")
def list_systems() -> SystemList:
    systems, broken = [], {}
    for name in system_names():
        try:
            systems.append(get_system(name))
        except BrokenPluginError as error:
            broken[name] = error.problem
    return SystemList(systems=systems, broken=broken)


@router.get("/{name}")
def get_system(name: str) -> SystemEntry:
    plugin = _plugin(name)
    return SystemEntry(
        name=name,
        kind=plugin.kind,
        description=plugin.description,
        package=package_of(name),
        settings=plugin.settings.model_json_schema(),
    )


@router.get("/{name}/example", response_model_exclude_none=True)
def get_example(name: str, model: str, services: ServicesDep) -> SystemRolloutRequest:
    """A request for `rollouts` that the model can answer."""
    version, found = _model(services.models, name, model)
    return SystemRolloutRequest(
        model=str(version), scenarios=[SystemScenarioIn.of(found.example())]
    )


@router.post("/{name}/rollouts", response_model=SystemRolloutReply, responses=OR_NPZ)
async def system_rollouts(
    name: str, body: SystemRolloutRequest, request: Request, services: ServicesDep
) -> Response:
    """Trajectories from a trained model. Send `Accept: application/x-npz` for large batches."""
    version, model = await run_in_threadpool(_model, services.models, name, body.model)
    time_s, as_npz = await run_in_threadpool(body.times_for, model), prefers_npz(request)

    def work() -> Pieces:
        trajectories = model.roll_out(body.scenarios_for(model), time_s)
        header = {"model": str(version), "system": name, "time_s": time_s}
        levels = [trust_report(each.trust_reasons)["level"] for each in trajectories]
        served = Served.of([each.status for each in trajectories], levels)
        services.metrics.count_rollouts(version.name, served)
        return (to_npz if as_npz else to_json)(header, trajectories)

    values = len(body.scenarios) * len(time_s) * model.card.state_size
    request.scope[CLAIM].add(values * (_NPZ_BYTES_PER_VALUE if as_npz else _JSON_BYTES_PER_VALUE))
    pieces = await unless_disconnected(request, services.dispatcher.run(work))
    return arrays_response(pieces, as_npz=as_npz)


@router.post("/{name}/estimates")
async def system_estimates(
    name: str, body: SystemEstimateRequest, request: Request, services: ServicesDep
) -> SystemEstimateReply:
    """The parameters of a hybrid system's expert, from an observed history."""

    def work() -> SystemEstimateReply:
        version, model = _model(services.models, name, body.model)
        estimate = model.estimate(body.history_for(model))
        misfit = estimate.misfit  # not finite if the replay blew up, which its trust says
        return SystemEstimateReply(
            model=str(version),
            parameters=estimate.parameters,
            misfit=misfit if misfit is not None and math.isfinite(misfit) else None,
            trust=trust_report(estimate.trust_reasons),
        )

    return await unless_disconnected(request, services.dispatcher.run(work))


def _plugin(name: str) -> SystemPlugin:
    try:
        return load_plugin(name)
    except UnknownSystemError as error:
        raise NotFoundError(error.field, error.problem) from None


def _model(models: ModelStore, system: str, reference: str) -> tuple[ModelVersion, SystemModel]:
    _plugin(system)
    version = models.resolve(reference)
    return version, models.load_of_system(version, system)
