"""Runs a program for all units, by calling each group's code from `codegen`."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.simulation.cpu.codegen import SIGNATURE
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.records import UnitTable


def _generate_call(context: Any, builder: Any, signature: Any, values: Any) -> None:
    address, count, first_slot, first_result, arrays = values
    slots, shared, constants, states, terminals, results, signals = (
        builder.bitcast(context.make_array(kind)(context, builder, array).data, pointer)
        for kind, array, pointer in zip(
            signature.args[-1],
            [builder.extract_value(arrays, k) for k in range(len(signature.args[-1]))],
            SIGNATURE.args[1:],
            strict=True,
        )
    )
    slots, results = builder.gep(slots, [first_slot]), builder.gep(results, [first_result])
    function = builder.inttoptr(address, SIGNATURE.as_pointer())
    builder.call(function, [count, slots, shared, constants, states, terminals, results, signals])


_call = intrinsic(
    lambda _, a, b, c, d, arrays: (types.void(*[types.intp] * 4, arrays), _generate_call)
)


@inlined
def run_program(
    units: UnitTable,
    which: int,
    constants: Reals,
    states: Reals,
    terminals: Reals,
    results: Reals,
    first_result: int,
    signals: Reals,
) -> None:
    """Results go from row `first_result` on: those of `BY_STATE` so, the others by unit.

    `constants` are the lanes' own, if the table is for those. Only `RATES` writes `signals`.
    """
    arrays = units.slots, units.constants, constants, states, terminals, results, signals
    for group in range(len(units.counts)):
        code, count = units.code[group, which], units.counts[group]
        _call(code, count, units.first_slot[group], first_result, arrays)
