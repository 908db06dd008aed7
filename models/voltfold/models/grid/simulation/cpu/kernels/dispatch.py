"""Runs a program for all units, by calling each group's code from `codegen`."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.codegen import SIGNATURE
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.records import UnitTable


def _generate_call(context: Any, builder: Any, signature: Any, values: Any) -> None:
    address, count, arrays = values

    def pointer(kind: Any, array: Any) -> Any:
        """Null for an empty one."""
        own = context.make_array(kind)(context, builder, array)
        data = builder.bitcast(own.data, SIGNATURE.args[1])
        return builder.select(cgutils.is_null(builder, own.nitems), data.type(None), data)

    pointers = map(pointer, signature.args[-1], cgutils.unpack_tuple(builder, arrays))
    builder.call(builder.inttoptr(address, SIGNATURE.as_pointer()), [count, *pointers])


_call = intrinsic(
    lambda _, code, count, arrays: (types.void(types.intp, types.intp, arrays), _generate_call)
)


@inlined
def run_program(
    units: UnitTable,
    which: int,
    constants: Reals,
    states: Reals,
    terminals: Reals,
    results: Reals,
    signals: Reals,
) -> None:
    """The results of `BY_STATE` go by state, and the others by unit.

    `constants` are the lanes' own, if the table is for those. Only `RATES` writes `signals`, and
    saves that work if they are empty.
    """
    for group in range(len(units.counts)):
        slots = units.slots[units.first_slot[group] :]
        arrays = slots, units.constants, constants, states, terminals, results, signals
        _call(units.code[group, which], units.counts[group], arrays)
