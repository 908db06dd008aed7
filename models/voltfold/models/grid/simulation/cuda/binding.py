"""Loads the compiled engine's kernels a second time, with threads for lanes."""

import builtins
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from numba.extending import is_jitted

from voltfold.models.grid.simulation import cpu
from voltfold.models.grid.simulation.cpu import jit, lanes
from voltfold.models.grid.simulation.cuda import thread_lanes


@cache
def on_threads(module: ModuleType) -> ModuleType:
    """The same source, but what it imports from other kernel modules is their GPU version."""
    if module in (lanes, jit):
        return thread_lanes
    if module.__package__ != cpu.__name__ or not any(map(is_jitted, vars(module).values())):
        return module
    twin, file = ModuleType(f"{module.__name__}_on_threads"), str(module.__file__)
    sys.modules[twin.__name__] = twin  # Numba looks a function's module up
    vars(twin).update(__file__=file, __builtins__=vars(builtins) | {"__import__": _import})
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(twin))
    return twin


def _import(name: str, scope: Any, local: Any, names: Sequence[str] | None, level: int) -> Any:
    if names and name.startswith(f"{cpu.__name__}."):
        return on_threads(import_module(name))
    return __import__(name, scope, local, names or (), level)
