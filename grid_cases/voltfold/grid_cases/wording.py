"""Small pieces of messages."""

from collections.abc import Iterable


def some_of(ids: Iterable[object], most: int = 6) -> str:
    """A list that stays short on a large grid."""
    names = [str(each) for each in ids]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
