"""Refusals other than plain bad input. Each names a field and the way out, like `InputError`."""

from voltfold.grid_cases.errors import InputError


class NotFoundError(InputError):
    pass


class ConflictError(InputError):
    """The request is sound, but clashes with what is stored."""


class OverloadedError(Exception):
    """The same request may work in a moment."""
