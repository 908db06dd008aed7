"""Loads and compiles ahead of the first request, and checks each GPU against the CPU."""

import logging
from functools import partial
from itertools import product

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.simulation.cpu.codegen import address_of
from voltfold.models.grid.simulation.cpu.kernels.records import PROGRAMS
from voltfold.models.grid.simulation.starts import holding_units
from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.grid.surrogate.self_check import disagreement
from voltfold.models.model_file import Model, read_model
from voltfold.models.systems.model import SystemModel, try_out
from voltfold.service.errors import NotFoundError
from voltfold.service.inference.encoding import to_json, to_npz
from voltfold.service.inference.predictor import Predictor
from voltfold.service.inference.requests import InferenceRequest, ScenarioIn
from voltfold.service.inference.workers import Workers
from voltfold.service.registry.store import PRETRAINED, ModelStore

# Shipped, and so known to be stable: one with hidden states, and one without.
GPU_CHECK_MODELS = "ieee14-droop", "ieee14"

log = logging.getLogger(__name__)


def warm_up(workers: Workers, models: ModelStore) -> None:
    """Runs each production model once. One that fails does not hold up the others."""
    _check_gpus(workers)
    for name in models.names():
        try:
            _try_model(workers, models, name)
        except (UnreadableError, NotFoundError) as error:
            log.error("%s", error)
        except Exception:
            log.exception("The model %s fails on its first rollout.", name)
    _roll_out_once(Predictor.of_grid(next(iter(BUILTIN_GRIDS.values()))()))


def compile_units(units: UnitSet) -> None:
    """All that a request may need. Units of one structure share their code."""
    for group, which, own in product(units.groups, PROGRAMS, (False, True)):
        address_of(group.equations, which, own_constants=own)


def compile_model(model: Model) -> None:
    """With its grid's simulator, which the dashboard asks beside it, and what solves a start."""
    if isinstance(model, Surrogate):
        for units in (model.units, model.grid.units, holding_units(model.grid)):
            compile_units(units)
        if model.encoder:
            model.estimator.warm_up()


def _try_model(workers: Workers, models: ModelStore, name: str) -> None:
    if (version := models.production(name)) is None:
        return
    model = models.load_any(version)
    if isinstance(model, SystemModel):
        try_out(model)
        return
    compile_model(model)
    worker, engine = workers.cpu, model.fastest_engine
    if not workers.faults:
        worker, engine = workers.choose(model, None)
    _roll_out_once(Predictor.of_model(version, model, engine, worker.device))


def _roll_out_once(predictor: Predictor) -> None:
    request = InferenceRequest(t_end_s=0.1, scenarios=[ScenarioIn()])
    result = predictor.predict(predictor.plan(request, [Scenario()]), request)
    to_json(result)
    to_npz(result)


def _check_gpus(workers: Workers) -> None:
    """Notes what fails in each worker's `faults`. This also compiles the cuda engine."""
    for worker in workers.gpus:
        for engine in workers.gpu_engines:
            if problem := worker.submit(partial(_problem, engine, worker.device)).result():
                worker.faults[engine] = (
                    f"The {engine} engine on {worker.device} failed its check against the CPU:"
                    f" {problem}. It gets no requests there. With --device auto or cpu, the server"
                    " is ready without it."
                )
                log.error("%s", worker.faults[engine])


def _problem(engine: EngineName, device: str) -> str | None:
    for name in GPU_CHECK_MODELS:
        try:
            model = read_model(PRETRAINED / name)
            assert isinstance(model, Surrogate)
            difference = disagreement(model, engine, device)
        except Exception as error:  # of a driver or a compiler, whatever it is called
            log.exception("The %s engine does not run on %s.", engine, device)
            return f"it raised {type(error).__name__}, which the log has in full"
        if difference:
            return f"with the model {name}, {difference}"
    return None
