"""What a process finds out about a GPU before it sends work there, with the shipped models."""

import logging
from typing import NamedTuple

from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.grid.surrogate.self_check import break_even_batch, disagreement
from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

# Known to be stable: droops with and without hidden states, and machines with their controls.
# The last of the cuda engine's is timed. The torch engine would take minutes over it.
CHECKED_MODELS: dict[EngineName, tuple[str, ...]] = {
    "torch": ("ieee14-droop", "ieee14"),
    "cuda": ("ieee14-droop", "ieee14", "ieee39-machines"),
}

log = logging.getLogger(__name__)


class GpuCheck(NamedTuple):
    problem: str | None = None  # why the engine must not be used there
    break_even_batch: int | None = None  # the scenarios from which it beats the CPU, if it does


def check_gpu(engine: EngineName, device: str) -> GpuCheck:
    """This also compiles the cuda engine for those models. Only that engine is timed."""
    try:
        for name in CHECKED_MODELS[engine]:
            model = _shipped(name)
            if difference := disagreement(model, engine, device):
                return GpuCheck(f"with the model {name}, {difference}")
        if engine != "cuda":
            return GpuCheck()
        return GpuCheck(None, break_even_batch(model.engine(), model.engine(engine, device)))
    except Exception as error:  # of a driver or a compiler, whatever it is called
        log.exception("The %s engine does not run on %s.", engine, device)
        return GpuCheck(f"it raised {type(error).__name__}, which the log has in full")


def _shipped(name: str) -> Surrogate:
    model = read_model(PRETRAINED / name)
    assert isinstance(model, Surrogate)
    return model
