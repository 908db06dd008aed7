"""Recorded arithmetic as a flat list of instructions, and its evaluation on arrays."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from voltfold.grid_cases.devices.expressions import Number, Value

Operations = Mapping[str, Callable[..., Any]]

ARITHMETIC: Operations = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
# These compare real parts, so that a step in the imaginary direction gives an exact derivative.
NUMPY: Operations = {
    **ARITHMETIC,
    "literal": np.float64,
    "minimum": lambda a, b: np.where(b.real < a.real, b, a),
    "maximum": lambda a, b: np.where(b.real > a.real, b, a),
    "where": lambda sign, a, b: np.where(sign.real > 0, a, b),
    "inverse_sqrt": lambda a: 1 / np.sqrt(a),
    "tanh": np.tanh,
    "round": lambda a: np.rint(a.real),
    "arctan2": np.arctan2,
}


class Instruction(NamedTuple):
    operation: str  # a key of `NUMPY`, or "input"
    # Earlier instructions. Of an input: its array and its row there. Of a literal: its value.
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Program:
    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, results: Sequence[Number], inputs: Sequence[Sequence[Value]]) -> Self:
        """Without what the results do not need."""
        given = {v: (k, row) for k, values in enumerate(inputs) for row, v in enumerate(values)}
        instructions: dict[Instruction, int] = {}
        places: dict[Value, int] = {}

        def entered(operation: str, *arguments: Any) -> int:
            return instructions.setdefault(Instruction(operation, arguments), len(instructions))

        def place(a: Number) -> int:
            return places[a] if isinstance(a, Value) else entered("literal", float(a))

        for value in needed_for(results, given.__contains__):
            if value in given:
                places[value] = entered("input", *given[value])
            else:
                places[value] = entered(value.operation, *map(place, value.arguments))
        ends = tuple(map(place, results))
        return cls(tuple(instructions), ends)

    def evaluate(self, *inputs: Any, operations: Operations = NUMPY) -> list[Any]:
        """Each input is indexed by row. Its rows may have any shapes that broadcast."""
        values: list[Any] = []
        for operation, arguments in self.instructions:
            if operation == "input":
                values.append(inputs[arguments[0]][arguments[1]])
            elif operation == "literal":
                values.append(operations[operation](*arguments))
            else:
                values.append(operations[operation](*[values[k] for k in arguments]))
        return [values[k] for k in self.results]

    def stacked(self, shape: tuple[int, ...], *inputs: Any, dtype: type = float) -> np.ndarray:
        """(result, *shape), by NumPy."""
        results: np.ndarray = np.empty((len(self.results), *shape), dtype)
        with np.errstate(all="ignore"):  # `where` evaluates both of its sides
            for row, value in enumerate(self.evaluate(*inputs)):
                results[row] = value
        return results


def in_common(first: Program, second: Program, least_depth: int) -> list[tuple[int, int]]:
    """The values that both work out, and that the second goes on from: their places in each.

    Only those at the end of a chain of at least so many operations.
    """
    numbers: dict[tuple[Any, ...], int] = {}  # one for each distinct value

    def numbered(program: Program) -> list[tuple[int, int]]:
        """Each instruction's number and depth."""
        found: list[tuple[int, int]] = []
        for operation, arguments in program.instructions:
            before = [] if operation in ("input", "literal") else [found[k] for k in arguments]
            number = numbers.setdefault((operation, *(before or arguments)), len(numbers))
            found.append((number, 1 + max((depth for _, depth in before), default=-1)))
        return found

    places, values = {value: k for k, value in enumerate(numbered(first))}, numbered(second)
    own = (each for each, v in zip(second.instructions, values, strict=True) if v not in places)
    used = {k for each in own if each.operation not in ("input", "literal") for k in each.arguments}
    return [
        (places[value], k)
        for k, value in enumerate(values)
        if k in used and value in places and value[1] >= least_depth
    ]


def needed_for(results: Iterable[Number], is_given: Callable[[Value], bool]) -> list[Value]:
    """The results and all that they follow from, back to the given values, in order of making."""
    found: set[Value] = set()
    pending = list(results)
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and value not in found:
            found.add(value)
            pending += () if is_given(value) else value.arguments
    return sorted(found, key=lambda value: value.serial)
