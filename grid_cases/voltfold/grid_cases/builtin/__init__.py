"""The grids that ship with Voltfold."""

from collections.abc import Callable
from functools import cache

from voltfold.grid_cases.builtin.ieee14 import ieee14, ieee14_droop
from voltfold.grid_cases.builtin.ieee39 import ieee39
from voltfold.grid_cases.builtin.rts96 import rts96
from voltfold.grid_cases.network.grid import Grid

BUILTIN_GRIDS: dict[str, Callable[[], Grid]] = {
    "ieee14": cache(ieee14),
    "ieee14-droop": cache(ieee14_droop),
    "ieee39-machines": cache(ieee39),
    "rts96": cache(rts96),
}
