"""The client's one exception, and its one warning."""

import inspect
import warnings


class VoltfoldError(Exception):
    """`status` is the HTTP status of a refusal, and `field` the part of the request at fault."""

    def __init__(self, detail: str, status: int | None = None, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail, self.status, self.field = detail, status, field


class VoltfoldWarning(UserWarning):
    """The call worked, but its answer must not be taken at face value."""


# Python would show it only once for a line that is run again. The user's own filters come first.
warnings.simplefilter("always", VoltfoldWarning, append=True)


def refusal(field: str, problem: str) -> VoltfoldError:
    """In the server's own form, of what is not worth sending."""
    return VoltfoldError(f"{field}: {problem}", field=field)


def warn(text: str) -> None:
    """Points at the user's line, however deep in the client it is called."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, VoltfoldWarning, stacklevel=level)
