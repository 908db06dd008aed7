"""Loads and compiles ahead of the first request, and checks each GPU against the CPU."""

import logging
from functools import partial
from itertools import product

import numpy as np

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.simulation.cpu.compiling import compile_units
from voltfold.models.grid.simulation.starts import holding_units
from voltfold.models.grid.surrogate.errors import errors_between
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.model_file import Model
from voltfold.models.systems.model import SystemModel, try_out
from voltfold.service.errors import NotFoundError
from voltfold.service.gpu_check import check_gpu
from voltfold.service.inference.encoding import to_json, to_npz
from voltfold.service.inference.predictor import Predictor
from voltfold.service.inference.requests import InferenceRequest, ScenarioIn
from voltfold.service.inference.workers import Workers
from voltfold.service.registry.store import ModelStore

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


def compile_model(model: Model) -> None:
    """With its grid's simulator, which the dashboard asks beside it, and what solves a start."""
    if isinstance(model, Surrogate):
        compile_units(model.grid, model.units, has_ensemble=bool(len(model.ensemble)))
        for units in (model.grid.units, holding_units(model.grid)):
            compile_units(model.grid, units)
        if len(model.ensemble):
            at_rest = model.grid.operating_point[None]
            errors_between(at_rest[None], at_rest[None], at_rest, np.ones((1, 1), dtype=bool))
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
    """Notes in each worker what fails there, and from which batch size it beats the CPU."""
    for worker, engine in product(workers.gpus, workers.gpu_engines):
        check = worker.submit(partial(check_gpu, engine, worker.device)).result()
        if check.problem:
            worker.faults[engine] = (
                f"The {engine} engine on {worker.device} failed its check against the CPU:"
                f" {check.problem}. It gets no requests there. With --device auto or cpu, the"
                " server is ready without it."
            )
            log.error("%s", worker.faults[engine])
        elif engine == "cuda":
            count = worker.break_even_batch = check.break_even_batch
            sizes = f"from {count} scenarios at once" if count else "at no batch size"
            log.info("%s is faster than the CPU %s.", worker.device, sizes)
