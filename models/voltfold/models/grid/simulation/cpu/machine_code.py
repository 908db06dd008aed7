"""Turns LLVM's code of a function into machine code, which is kept on disk for the next process."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from voltfold.models.grid.simulation.kernel_cache import kept

FUNCTION = "voltfold_program"  # the name of a module's one function
_libraries: dict[str, Any] = {}  # kept for good: a kernel may hold an address


def address_in(key: object, module: Callable[[], ir.Module]) -> int:
    """Of its `FUNCTION`. The `key`'s repr stands for the module, which takes long to write."""
    codegen = cpu_target.target_context.codegen()
    compiler = numba.__version__, llvmlite.__version__, int(numba.config.OPT), codegen.magic_tuple()
    name = f"{FUNCTION}_{hashlib.sha256(repr((key, compiler)).encode()).hexdigest()[:32]}"

    def compiled() -> bytes:
        library = codegen.create_library(name)
        library.enable_object_caching()
        (parsed := binding.parse_assembly(str(module()).replace(FUNCTION, name))).verify()
        library.add_llvm_module(parsed)
        library.finalize()
        _libraries[name] = library
        return pickle.dumps(library.serialize_using_object_code())

    with global_compiler_lock:
        if name not in _libraries:
            code = kept(f"{name}.bin", compiled)
            if name not in _libraries:  # it came from the disk
                _libraries[name] = codegen.unserialize_library(pickle.loads(code))
        return int(_libraries[name].get_pointer_to_function(name))
