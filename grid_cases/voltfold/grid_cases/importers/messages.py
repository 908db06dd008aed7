"""How an import words its refusals and its report."""

from collections.abc import Iterable

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Branch
from voltfold.grid_cases.text import quotable
from voltfold.grid_cases.wording import some_of

IDS_SHOWN = 5


def refusal(problem: str) -> InputError:
    return InputError("file", quotable(problem))


def about(subject: str, ids: Iterable[object]) -> list[str]:
    """One line of the report, or none when it concerns nothing."""
    names = list(ids)
    return [quotable(f"{subject} ({len(names)}): {some_of(names, IDS_SHOWN)}.")] if names else []


def about_branches(
    kept: Iterable[Branch], unreached: Iterable[object], invalid: Iterable[object]
) -> list[str]:
    return [
        *about("Branches dropped because an end is not energised", unreached),
        *about("Open branches dropped for want of an impedance", invalid),
        *about("Open branches, which an event can close", (b.id for b in kept if not b.in_service)),
    ]
