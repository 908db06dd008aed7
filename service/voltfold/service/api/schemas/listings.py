"""Lists of what is stored under a name."""

from voltfold.grid_cases.strict import Strict


class Named(Strict):
    name: str


class Listing(Strict):
    unreadable: dict[str, str]
    """The others, and why they cannot be read."""


def readable(names: list[str], unreadable: dict[str, str]) -> list[Named]:
    return [Named(name=name) for name in names if name not in unreadable]
