"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

from voltfold.grid_cases.devices import equations
from voltfold.grid_cases.network import loads
from voltfold.models.grid.simulation import traces
from voltfold.models.grid.simulation.kernel_cache import keep_on_disk
from voltfold.models.ode import dormand_prince

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting, which would dominate small calls, is off.
# Division by zero gives infinity or NaN, which the solvers treat as failure to converge.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba's cache watches only the file of the function that is called, not those of its callees. An
# entry point closes over this digest, which then is part of its cache key.
_CONSTANTS = [Path(str(module.__file__)) for module in (equations, loads, dormand_prince, traces)]
_FOLDER = Path(__file__).parent
_FILES = [*sorted(_FOLDER.glob("*.py")), _FOLDER.with_name("codegen.py"), *_CONSTANTS]
SOURCE_DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in _FILES)).hexdigest()


def kernel(function: F) -> F:
    """For functions that only other kernels call."""
    return cast(F, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """For small functions, and for all that a step calls.

    A real call copies every field of every record, about 600 words, onto the stack. Depending on
    the frame's size, that has taken as long as the step's own work.
    """
    return cast(F, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def entry_point(function: F) -> F:
    """For functions that Python calls, from any number of threads."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    keep_on_disk(dispatcher, function)
    return cast(F, dispatcher)
