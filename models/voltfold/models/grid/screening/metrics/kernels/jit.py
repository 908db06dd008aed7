"""How these kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def portable(function: F) -> F:
    """It stays plain Python, and is compiled with any kernel that calls it, for a CPU or a GPU."""
    return cast(F, register_jitable(function))
