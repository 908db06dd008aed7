"""Markdown on standard output, and the targets that the benchmark ends with."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import click


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: str
    met: bool | None  # None: something optional was lacking, which `measured` names

    @property
    def cells(self) -> list[str]:
        words = {True: "met", False: "**missed**", None: "not measured"}
        return [self.target, self.measured, words[self.met]]


def paragraph(text: str) -> None:
    click.echo(f"{text}\n")


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    head, *body = (f"| {' | '.join(map(str, cells))} |" for cells in (titles, *rows))
    paragraph("\n".join([head, "|---" * len(titles) + "|", *body]))


def note(text: str) -> None:
    """Says what is taking the time, on standard error."""
    click.echo(f"... {text}", err=True)


def figure(value: float) -> str:
    """Three significant digits or all of the whole ones, and no exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def spread(values: Sequence[float]) -> str:
    """The median, and the range if there is one."""
    if len(values) == 1:
        return figure(values[0])
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def counts(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())


def break_even(cost_s: float, theirs_s: float, ours_s: float) -> str:
    """After how many rollouts the time that each saves has paid for `cost_s`."""
    return f"{math.ceil(cost_s / (theirs_s - ours_s)):,}" if ours_s < theirs_s else "never"
