"""Whether a study uses a GPU. It does only once this process has held that against the CPU."""

import logging
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.contingencies import FaultSettings, cleared_faults
from voltfold.models.grid.screening.criteria import EnvelopePoint, Limits, Measures
from voltfold.models.grid.screening.screener import Screener
from voltfold.service.accelerators import training_device
from voltfold.service.gpu_check import GpuCheck, check_gpu

if TYPE_CHECKING:  # it loads torch
    from voltfold.models.grid.screening.gpu import ScreeningGpu

# Scenarios times buses times seconds. Under `auto`, a smaller study would end before the check.
LEAST_BUS_SECONDS = 2**23
CHECKED_GRID, CHECKED_S = "ieee39-machines", 4.0  # long enough for every metric
ALLOWED_DIFFERENCE = 1e-3  # in a metric's own unit

log = logging.getLogger(__name__)


def screening_gpu(device: str, bus_seconds: float) -> "ScreeningGpu | None":
    """`device` is the option. With `auto`, a GPU that fails its check or is slower is left idle."""
    is_auto = device == "auto"
    if (is_auto and bus_seconds < LEAST_BUS_SECONDS) or (name := training_device(device)) == "cpu":
        return None
    from voltfold.models.grid.simulation.cuda import engine

    if not engine.is_installed():
        log.warning("The study runs on the CPU, because %s", engine.NOT_INSTALLED)
        return None
    problem, break_even_batch = _checked(name)
    if problem:
        words = f"the cuda engine on {name} failed its check against the CPU: {problem}."
        if not is_auto:
            raise InputError("device", f"{words} With --device auto or cpu, studies do without it.")
        log.warning("The study runs on the CPU, because %s", words)
        return None
    least_batch = break_even_batch if is_auto else 1
    if least_batch is None:
        return None
    return replace(_gpu_named(name), least_batch=least_batch, is_optional=is_auto)


def _gpu_named(name: str) -> "ScreeningGpu":
    from voltfold.models.grid.screening.gpu import ScreeningGpu
    from voltfold.models.grid.simulation.cuda.gpu import gpu_named

    return ScreeningGpu(gpu_named(name))


@cache
def _checked(name: str) -> GpuCheck:
    """The rollouts, and then the figures that are read from them there."""
    if (check := check_gpu("cuda", name)).problem:
        return check
    try:
        return check._replace(problem=_other_metric(_gpu_named(name)))
    except Exception as error:  # of a driver or a compiler, whatever it is called
        log.exception("Studies do not run on %s.", name)
        return GpuCheck(f"a study raised {type(error).__name__}, which the log has in full")


def _other_metric(gpu: "ScreeningGpu") -> str | None:
    """On a grid, whose margins need no ensemble: that has another precision on a CPU."""
    grid = BUILTIN_GRIDS[CHECKED_GRID]()
    mild = FaultSettings(duration_s=0.05, x_pu=0.05)  # a wide swing would magnify rounding
    faults = cleared_faults(grid, grid.units.source_impedance_pu, mild)
    scenarios = [Scenario(events=each.events) for each in faults[::2]]
    limits = Limits(recovery_envelope=(EnvelopePoint(after_s=0.1, vm_pu=0.8),))
    cpu, ours = (
        Screener(grid, limits, Measures(), CHECKED_S, gpu=each).screen(scenarios)
        for each in (None, gpu)
    )
    for name in cpu[0].readings:
        got, wanted = ([each.readings[name][:3] for each in own] for own in (ours, cpu))
        if not np.allclose(got, wanted, rtol=0, atol=ALLOWED_DIFFERENCE, equal_nan=True):
            return f"on the grid {CHECKED_GRID}, a study's {name} differs"
    return None
