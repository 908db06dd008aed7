"""Evaluates MATLAB arithmetic on matrices of floats, in bounded time and memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.matpower.tokens import Token, plain_cells, refusal_at

MAX_CELLS = 50_000_000  # computed by one file in all; the tables of 82 000 buses hold 3 million
CELLS_PER_CHARACTER = 1000  # so that a short file cannot take much memory
WAY_OUT = "Write the numbers into the tables, or run the file in MATLAB and export it by savecase."

CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan}
CONSTANTS |= {"true": 1.0, "false": 0.0}
FUNCTIONS: dict[str, Callable[[Reals], Reals]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


@dataclass
class Workspace:
    cells_left: float
    # By dotted name. What could not be evaluated is kept as the error to raise if it is ever used.
    values: dict[str, Reals | InputError] = field(default_factory=dict)

    @classmethod
    def for_text(cls, text: str) -> Self:
        return cls(min(MAX_CELLS, CELLS_PER_CHARACTER * len(text)))

    def matrix(self, name: str) -> Reals:
        value = self.values[name]
        if isinstance(value, InputError):
            raise value
        return value


def scalar(value: float) -> Reals:
    return np.full((1, 1), value, dtype=float)


class Evaluator:
    """Recursive descent over one statement. Every value has two dimensions, as in MATLAB."""

    def __init__(self, tokens: list[Token], workspace: Workspace) -> None:
        self.tokens = [*tokens, *[Token("end", "", tokens[-1].line)] * 2]
        self.position = 0
        self.workspace = workspace
        self.in_table = False  # directly within [ ], where a space separates cells
        self.end: int | None = None  # what `end` means in the subscript being read

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def take(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, *texts: str) -> str | None:
        return self.take().text if self.next.text in texts else None

    def expect(self, text: str) -> None:
        if self.accept(text) is None:
            raise self.unexpected()

    def error(self, problem: str) -> InputError:
        return refusal_at(self.next.line, f"{problem}. {WAY_OUT}")

    def unexpected(self) -> InputError:
        if self.next.kind == "end":
            return self.error("the statement is incomplete")
        return self.error(f"`{self.next.text[:40]}` is not understood here")

    def spend(self, cells: float) -> None:
        if not cells <= self.workspace.cells_left:
            raise self.error("the arithmetic is too large to evaluate")
        self.workspace.cells_left -= cells

    def rest(self) -> Reals:
        """The value of everything that is left of the statement."""
        value = self._range()
        if self.next.kind != "end":
            raise self.unexpected()
        return value

    def subscripts(self, shape: tuple[int, ...]) -> tuple[Indices, Indices]:
        """`(rows, columns)`, as zero-based indices that select a block."""
        self.expect("(")
        rows = self._subscript(shape[0], ",")
        columns = self._subscript(shape[1], ")")
        self.spend(len(rows) * len(columns))
        return rows[:, None], columns[None, :]

    def _subscript(self, size: int, closing: str) -> Indices:
        chosen = (
            np.arange(1.0, size + 1) if self.accept(":") else self._nested(False, size).ravel("F")
        )
        self.expect(closing)
        self.spend(len(chosen))
        if not np.all((chosen >= 1) & (chosen <= size) & (chosen == np.round(chosen))):
            raise self.error(f"an index is not a whole number from 1 to {size}")
        return chosen.astype(np.int64) - 1

    def _nested(self, in_table: bool, end: int | None) -> Reals:
        outer = self.in_table, self.end
        self.in_table, self.end = in_table, end
        value = self._range()
        self.in_table, self.end = outer
        return value

    def _range(self) -> Reals:
        first = self._sum()
        if not self.accept(":"):
            return first
        last = self._sum()
        if not all(end.size == 1 and end.item().is_integer() for end in (first, last)):
            raise self.error("a range must run between two whole numbers")
        count = max(last.item() - first.item() + 1, 0)
        self.spend(count)
        return np.asarray(first + np.arange(count))

    def _sum(self) -> Reals:
        value = self._product()
        while not self._sign_starts_cell() and (operator := self.accept("+", "-")):
            value = self._apply(operator, value, self._product())
        return value

    def _sign_starts_cell(self) -> bool:
        following = self.tokens[self.position + 1]
        return self.in_table and self.next.after_space and not following.after_space

    def _product(self) -> Reals:
        value = self._signed(self._power)
        while operator := self.accept("*", "/", ".*", "./"):
            value = self._apply(operator, value, self._signed(self._power))
        return value

    def _signed(self, operand: Callable[[], Reals]) -> Reals:
        negative = False
        while sign := self.accept("+", "-"):
            negative ^= sign == "-"
        return -operand() if negative else operand()

    def _power(self) -> Reals:
        value = self._atom()
        while operator := self.accept("^", ".^", "'"):
            if operator == "'":
                value = value.T
            else:
                value = self._apply(operator, value, self._signed(self._atom))
        return value

    def _apply(self, operator: str, left: Reals, right: Reals) -> Reals:
        one_left, one_right = left.size == 1, right.size == 1
        by_element = {"*": one_left or one_right, "/": one_right, "^": one_left and one_right}
        if not by_element.get(operator, one_left or one_right or left.shape == right.shape):
            raise self.error(f"`{operator}` is not evaluated between matrices of these sizes")
        return self._real(OPERATORS[operator[-1]], left, right)

    def _real(self, function: Callable[..., Reals], *arguments: Reals) -> Reals:
        self.spend(max(argument.size for argument in arguments))
        try:
            with np.errstate(all="ignore", invalid="raise"):
                return function(*arguments)
        except FloatingPointError:
            raise self.error("the arithmetic does not give a real number") from None

    def _atom(self) -> Reals:
        if self.next.kind == "number":
            return scalar(float(self.take().text))
        if self.next.kind == "row":
            return np.array([plain_cells(self.take())], dtype=float)
        if self.next.kind == "name":
            return self._named()
        if self.accept("["):
            return self._table()
        return self._parenthesised()

    def _parenthesised(self) -> Reals:
        self.expect("(")
        value = self._nested(False, self.end)
        self.expect(")")
        return value

    def _named(self) -> Reals:
        name = self.take().text
        called = self.next.text == "(" and not (self.in_table and self.next.after_space)
        if name in self.workspace.values:
            value = self.workspace.matrix(name)
            self.spend(0 if called else value.size)
            return value[self.subscripts(value.shape)] if called else value
        if name == "end" and self.end is not None:
            return scalar(self.end)
        if name in FUNCTIONS and called:
            return self._real(FUNCTIONS[name], self._parenthesised())
        if name in CONSTANTS:
            return scalar(CONSTANTS[name])
        self.position -= 1
        raise self.error(f"`{name[:40]}` is neither a known variable nor a supported function")

    def _table(self) -> Reals:
        rows: list[Reals] = []
        while not self.accept("]"):
            line = self.next.line
            if self.accept(";") or (row := self._table_row()) is None:
                continue
            if rows and row.shape[1] != rows[0].shape[1]:
                raise refusal_at(
                    line,
                    f"this row has {row.shape[1]} columns, but the table's first has "
                    f"{rows[0].shape[1]}. Give every row the same columns, with points as "
                    "decimal marks.",
                )
            rows.append(row)
        return np.concatenate(rows) if rows else np.zeros((0, 0))

    def _table_row(self) -> Reals | None:
        if self.next.kind == "row":  # a whole one, which needs no arithmetic
            return self._atom()
        cells: list[Reals] = []
        while self.next.text not in (";", "]"):
            if (cell := self._nested(True, self.end)).size:
                cells.append(cell)
            if not (self.accept(",") or self.next.after_space or self.next.text in (";", "]")):
                raise self.unexpected()
        if any(len(cell) != len(cells[0]) for cell in cells):
            raise self.error("the parts of this row differ in height")
        return np.concatenate(cells, axis=1) if cells else None
