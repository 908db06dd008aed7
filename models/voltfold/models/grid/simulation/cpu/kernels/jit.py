"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from voltfold.grid_cases.devices import equations, program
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
_CONSTANTS = [
    Path(str(module.__file__)) for module in (equations, program, loads, dormand_prince, traces)
]
_FOLDER = Path(__file__).parent
_FILES = [*sorted(_FOLDER.glob("*.py")), _FOLDER.with_name("codegen.py"), *_CONSTANTS]
SOURCE_DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in _FILES)).hexdigest()


class _OnlyLinked(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise each function with all that it calls, and make machine code of that.

    Only an entry point's is ever run, so the others' are left out, with most of the compile time.
    """

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            is_own = not function.is_declaration and function.linkage in ("", "external")
            if is_own and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        """The entry point's library does."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which keeps a copy
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _ForKernels(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _OnlyLinked(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_INNER = {"no_cpython_wrapper": True, "pipeline_class": _ForKernels, **_OPTIONS}


def kernel(function: F) -> F:
    """For functions that only other kernels call. They are never inlined."""
    return cast(F, njit(forceinline=False, **_INNER)(function))


def inlined(function: F) -> F:
    """For small functions."""
    return cast(F, njit(forceinline=True, **_INNER)(function))


def entry_point(function: F) -> F:
    """For functions that Python calls, from any number of threads."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    keep_on_disk(dispatcher, function)
    return cast(F, dispatcher)
