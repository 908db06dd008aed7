"""Small pieces of messages."""

from collections.abc import Sequence


def some_of(names: Sequence[str], most: int = 6) -> str:
    """A list that stays short on a large grid."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
