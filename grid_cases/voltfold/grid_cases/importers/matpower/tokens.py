"""Splits MATLAB text into statements and tokens."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import refusal

MAX_NESTING = 32
CLOSING = {"(": ")", "[": "]", "{": "}"}

# In `1./x` the dot belongs to the operator, and in `1...` to the continuation.
NUMBER = r"(?:[0-9]++(?:\.(?![*/^]|\.\.)[0-9]*+)?+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+"
# Nearly every line of a case is such a row. Taking it whole is ten times as fast.
PLAIN_ROW = re.compile(rf"\s*+((?:[-+]?{NUMBER}(?:\s*+,\s*+|\s++|(?=[;%])|$))++);?\s*+(?:%.*)?")
TOKEN = re.compile(
    rf"""(?P<space>\s*+)(?:
        (?P<comment>[%\#].*|$)
      | (?P<continuation>\.\.\..*)
      | (?P<number>{NUMBER}(?!\w|\.[0-9]))
      | (?P<name>[A-Za-z]\w*+(?:\.[A-Za-z]\w*+)*+)
      | (?P<symbol>\.[*/^]|[=~<>]=|[0-9][\w.]*+|.)
    )""",
    re.VERBOSE,
)
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]++,[0-9]++(?:[eE][-+]?[0-9]++)?")
QUOTED = re.compile(r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+\"""")

Kind = Literal["number", "row", "name", "text", "symbol", "end"]


class Token(NamedTuple):
    kind: Kind
    text: str
    line: int
    after_space: bool = False  # tells [1 -2] from [1 - 2]


def refusal_at(line: int, problem: str) -> InputError:
    return refusal(f"line {line}: {problem}")


def plain_cells(row: Token) -> list[str]:
    """`1 2 0,01 0,1` is valid MATLAB, but was meant as four cells and not six."""
    spaced = row.text.split()
    if "," not in row.text:
        return spaced
    with_comma = [cell for cell in spaced if "," in cell]
    if len(spaced) > 1 and all(map(DECIMAL_COMMA.fullmatch, with_comma)):
        raise refusal_at(
            row.line,
            f"spaces separate the cells of this row, so `{with_comma[0]}` looks like a decimal"
            " comma. Write points as decimal marks, or commas between all cells.",
        )
    return row.text.replace(",", " ").split()


def statements(text: str) -> list[list[Token]]:
    """Inside brackets the end of a line becomes `;`."""
    splitter = _Splitter()
    for number, line in _code_lines(text):
        splitter.read(number, line)
    return splitter.finish(ends_with_newline=text.rstrip(" \t").endswith(("\n", "\r")))


def _code_lines(text: str) -> Iterator[tuple[int, str]]:
    comment_starts: list[int] = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if line.strip() == "%{":
            comment_starts.append(number)
        elif not comment_starts:
            yield number, line
        elif line.strip() == "%}":
            comment_starts.pop()
    if comment_starts:
        raise refusal_at(
            comment_starts[0], "this block comment has no closing %}. Is the file truncated?"
        )


class _Splitter:
    def __init__(self) -> None:
        self.done: list[list[Token]] = []
        self.current: list[Token] = []
        self.brackets: list[Token] = []
        self.last_was_terminated = True

    def read(self, number: int, line: str) -> None:
        at_row_start = (
            self.brackets and self.brackets[-1].text == "[" and self.current[-1].text in ("[", ";")
        )
        if at_row_start and (row := PLAIN_ROW.fullmatch(line)):
            self.current += [Token("row", row[1], number), Token("symbol", ";", number)]
            return
        position = 0
        while match := TOKEN.match(line, position):
            after_space = bool(match["space"]) or position == 0
            if match.lastgroup == "continuation":
                return
            if match.lastgroup == "comment":
                self._end_line(number, has_comment=bool(match["comment"]))
                return
            position, found = match.end(), match[0].lstrip()
            kind: Kind = "number" if match["number"] else "name" if match["name"] else "symbol"
            if found == '"' or (found == "'" and (after_space or not self._after_value())):
                if not (quoted := QUOTED.match(line, position - 1)):
                    raise refusal_at(number, "a quote is not closed. Is the file truncated?")
                kind, found, position = "text", quoted[0], quoted.end()
            self._add(Token(kind, found, number, after_space))

    def finish(self, ends_with_newline: bool) -> list[list[Token]]:
        if self.brackets:
            first = self.brackets[0]
            raise refusal_at(
                first.line,
                f"the {first.text} after `{self.current[0].text}` is never closed: the file is "
                "truncated, or a bracket is missing. Send the whole file.",
            )
        # `x = x / 1e3;` cut after the 1 is still valid MATLAB.
        if self.current or not (ends_with_newline or self.last_was_terminated):
            raise refusal_at(
                (self.current or self.done[-1])[-1].line,
                "the file ends within a statement, so it looks truncated. Send the whole file, "
                "or end the statement with a semicolon.",
            )
        return self.done

    def _after_value(self) -> bool:
        last = self.current[-1] if self.current else None
        return last is not None and (last.kind != "symbol" or last.text in ")]}'")

    def _end_line(self, number: int, has_comment: bool) -> None:
        if self.brackets:
            self.current.append(Token("symbol", ";", number))
        elif self.current:
            complete = self.current[-1].text in ("]", "}", "end", "endfunction", "return")
            self._end_statement()
            self.last_was_terminated = complete or has_comment

    def _end_statement(self) -> None:
        if self.current:
            self.done.append(self.current)
        self.current, self.last_was_terminated = [], True

    def _add(self, token: Token) -> None:
        if token.text in (";", ",") and not self.brackets:
            self._end_statement()
            return
        if token.text in CLOSING:
            self.brackets.append(token)
            if len(self.brackets) > MAX_NESTING:
                raise refusal_at(token.line, "brackets are nested too deeply; write the value out.")
        elif token.text in CLOSING.values() and (
            not self.brackets or CLOSING[self.brackets.pop().text] != token.text
        ):
            raise refusal_at(token.line, f"this {token.text} has no matching opening bracket.")
        self.current.append(token)
