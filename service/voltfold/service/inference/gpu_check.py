"""At warm-up, each GPU runs each of its engines beside the CPU."""

import logging
from functools import partial

from voltfold.models.grid.surrogate.model import EngineName
from voltfold.models.grid.surrogate.model_file import read_model
from voltfold.models.grid.surrogate.self_check import disagreement
from voltfold.service.inference.workers import Workers
from voltfold.service.registry.store import PRETRAINED

# Shipped, and so known to be stable: one with hidden states, and one without.
MODELS = "ieee14-droop", "ieee14"

log = logging.getLogger(__name__)


def check_gpus(workers: Workers) -> None:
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
    for name in MODELS:
        try:
            difference = disagreement(read_model(PRETRAINED / name), engine, device)
        except Exception as error:  # of a driver or a compiler, whatever it is called
            log.exception("The %s engine does not run on %s.", engine, device)
            return f"it raised {type(error).__name__}, which the log has in full"
        if difference:
            return f"with the model {name}, {difference}"
    return None
