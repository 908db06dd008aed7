"""The arithmetic of small neural networks."""

from collections.abc import Sequence

from voltfold.grid_cases.devices.expressions import Number

Matrix = tuple[tuple[float, ...], ...]


def product(matrix: Matrix, vector: Sequence[Number]) -> list[Number]:
    return [sum((w * v for w, v in zip(row, vector, strict=True)), 0.0) for row in matrix]
