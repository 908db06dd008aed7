"""How an import words its refusals and its report."""

from collections.abc import Iterable

from voltfold.grid_cases.errors import InputError

IDS_SHOWN = 5


def refusal(problem: str) -> InputError:
    return InputError("file", problem)


def first_few(ids: Iterable[object]) -> str:
    names = [str(each) for each in ids]
    rest = f" and {len(names) - IDS_SHOWN} more" if len(names) > IDS_SHOWN else ""
    return ", ".join(names[:IDS_SHOWN]) + rest


def about(subject: str, ids: Iterable[object]) -> list[str]:
    """One line of the report, or none when it concerns nothing."""
    names = list(ids)
    return [f"{subject} ({len(names)}): {first_few(names)}."] if names else []
