"""One structured log, on standard error, for structlog and the standard library alike."""

import logging
import os
import re
import sys
from typing import Any

import structlog

from voltfold.grid_cases.errors import InputError

FORMATS = ("auto", "json", "text")
LEVELS = ("debug", "info", "warning", "error")
HIDDEN = "[hidden]"

_PASSWORD_IN_URL = re.compile(r"(?<=://)([^/\s:@]*:)[^/\s]*(?=@)|(password=)[^&\s'\"]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_secrets: set[str] = set()


def hide_in_logs(secret: str) -> None:
    """For a secret that somebody may yet paste into a path, a name or a request id."""
    _secrets.add(secret)


def configure_logging(log_format: str | None = None, level: str | None = None) -> None:
    """By default as VOLTFOLD_LOG_FORMAT and VOLTFOLD_LOG_LEVEL say: text on a terminal, else JSON.

    What `structlog.contextvars` has bound, such as a request's id, is added to every line, and
    so is a standard record's `extra`.
    """
    log_format = _choice("log_format", log_format, FORMATS, "auto")
    level = _choice("log_level", level, LEVELS, "info")
    as_text = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    common: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    structlog.configure(
        processors=[*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*common, structlog.stdlib.ExtraAdder()],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                # A plain traceback: the pretty ones print local variables, secrets among them.
                structlog.processors.format_exc_info,
                _without_secrets,
                _as_text if as_text else structlog.processors.JSONRenderer(),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=max(logging.INFO, _number(level)), force=True)
    # Only our own debug lines: Numba's run to thousands of pages.
    logging.getLogger("voltfold").setLevel(_number(level))
    logging.captureWarnings(True)
    # No line shows its thread, process or caller. The logging HOWTO names these to save the time.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None


def _choice(name: str, given: str | None, choices: tuple[str, ...], default: str) -> str:
    variable = f"VOLTFOLD_{name.upper()}"
    value = (given or os.environ.get(variable) or default).lower()
    if value not in choices:
        raise InputError(variable, f"is {value!r}; use one of {', '.join(choices)}.")
    return value


def _number(level: str) -> int:
    return logging.getLevelNamesMapping()[level.upper()]


def _without_secrets(_logger: Any, _method: str, line: structlog.typing.EventDict) -> Any:
    return {key: _cleaned(value) for key, value in line.items()}


def _cleaned(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    for secret in _secrets:
        text = text.replace(secret, HIDDEN)
    if "://" not in text and "password=" not in text:
        return text
    return _PASSWORD_IN_URL.sub(lambda found: f"{found[1] or found[2]}{HIDDEN}", text)


def _as_text(_logger: Any, _method: str, line: structlog.typing.EventDict) -> str:
    """Control characters are escaped, so that a user's text cannot forge a line or a colour."""
    traceback = line.pop("exception", "")
    del line["logger"]
    head = f"{line.pop('timestamp')[11:19]} {line.pop('level'):7} {line.pop('event')}"
    first = " ".join([head, *(f"{key}={value}" for key, value in line.items())])
    rows = [first, *(f"    {row}" for row in traceback.splitlines())]
    return "\n".join(_CONTROL.sub(lambda found: repr(found[0])[1:-1], row) for row in rows)
