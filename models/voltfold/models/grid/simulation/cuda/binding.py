"""Loads the compiled engine's kernels a second time, with threads for lanes."""

import builtins
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from numba.extending import is_jitted

from voltfold.models.grid.simulation.cpu import kernels
from voltfold.models.grid.simulation.cpu.kernels import dispatch, jit, lanes
from voltfold.models.grid.simulation.cuda import thread_lanes

_serials = count()


def on_threads(module: ModuleType, dispatch_source: str) -> ModuleType:
    """The same source, but what it imports from other kernel modules is their GPU version.

    Those that run no unit's program are loaded, and so compiled, once for all models.
    """
    if module in (lanes, jit):
        return thread_lanes
    if module.__package__ != kernels.__name__ or not any(map(is_jitted, vars(module).values())):
        return module
    return _twin(module, dispatch_source if _runs_programs(module) else "")


def _runs_programs(module: ModuleType) -> bool:
    called = {sys.modules[each.__module__] for each in vars(module).values() if is_jitted(each)}
    return module is dispatch or any(map(_runs_programs, called - {module}))


@cache
def _twin(module: ModuleType, dispatch_source: str) -> ModuleType:
    def imported(name: str, scope: Any, local: Any, names: Sequence[str] | None, level: int) -> Any:
        if names and name.startswith(f"{kernels.__name__}."):
            return on_threads(import_module(name), dispatch_source)
        return __import__(name, scope, local, names or (), level)

    twin = ModuleType(f"{module.__name__}_on_threads_{next(_serials)}")
    file = "<units>" if module is dispatch else str(module.__file__)
    source = dispatch_source if module is dispatch else Path(file).read_bytes()
    sys.modules[twin.__name__] = twin  # Numba looks a function's module up
    vars(twin).update(__file__=file, __builtins__=vars(builtins) | {"__import__": imported})
    exec(compile(source, file, "exec"), vars(twin))
    return twin
