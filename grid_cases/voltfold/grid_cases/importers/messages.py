"""How an import words its refusals and its report."""

from collections.abc import Iterable

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.wording import some_of

IDS_SHOWN = 5


def refusal(problem: str) -> InputError:
    return InputError("file", problem)


def about(subject: str, ids: Iterable[object]) -> list[str]:
    """One line of the report, or none when it concerns nothing."""
    names = list(ids)
    return [f"{subject} ({len(names)}): {some_of(names, IDS_SHOWN)}."] if names else []
