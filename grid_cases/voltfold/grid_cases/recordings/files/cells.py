"""The numbers and times in the cells of a table."""

import re
from math import nan

# What programs write for "no value" is a word in the user's language, or one of these.
_BLANK = re.compile(r"\D*|#[a-z/0]+[!?]?|-?1\.#[a-z]+0*", re.I)
# A time of day at a cell's end, as Finnish Windows or a recorder separates its parts.
_OTHER_SEPARATORS = re.compile(
    r"(?<![\d.:])(\d{1,2})[.:](\d\d)[.:](\d\d)(?:(?:[.,]|:(?=\d{3}))(\d+))?"
    r"(?=[^\d+-]*(?:[+-][\d:]+)?$)"
)
_TIME_OF_DAY = re.compile(
    r"(?:(?<![\d:])(?:(?P<h>\d{1,2}):)?(?P<m>\d{1,2}):(?P<s>\d{2})"
    r"|(?<=\d{8}T)(?P<H>\d{2})(?P<M>\d{2})(?P<S>\d{2}))"
    r"(?:[.,](?P<fraction>\d+))?(?![\d:])\s*(?P<half>[ap](?=\.?m))?(?:\.?m\.?)?\s*(?:UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<zone_h>\d{2}):?(?P<zone_m>\d{2})?)?",
    re.I,
)
DAY_S, HOUR_S = 86_400, 3600


def number(cell: str) -> float:
    """With a decimal point or comma; NaN for a blank. Raises ValueError for anything else."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
    except ValueError:
        if _BLANK.fullmatch(cell.strip()):
            return nan
        raise


def is_timestamp(cell: str) -> bool:
    return ":" in cell or "T" in cell or bool(_OTHER_SEPARATORS.search(cell[:100]))


def time_of_day(cell: str) -> tuple[float, int]:
    """The seconds in a timestamp, and after how many they start again from 0.

    The date is not read. A run is far shorter than a day, so the time of day orders its frames,
    and whether 01/02 is in January or February never has to be guessed.
    """
    found = _TIME_OF_DAY.search(_OTHER_SEPARATORS.sub(_with_colons, cell[:100]))
    if not found:
        raise ValueError(cell)
    hours, minutes, seconds = (found[key] or found[key.upper()] for key in "hms")
    # Without hours it is a spreadsheet's mm:ss.0, unless a date shows that it is hh:mm.
    if int(minutes) > 59 or int(seconds) > 60 or (hours is None and found.start() > 0):
        raise ValueError(cell)
    hour = int(hours or 0)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    whole_s = HOUR_S * hour + 60 * int(minutes) + int(seconds)
    if found["sign"]:  # so that a change to or from summer time is no jump
        zone_s = HOUR_S * int(found["zone_h"]) + 60 * int(found["zone_m"] or 0)
        whole_s -= zone_s if found["sign"] == "+" else -zone_s
    return whole_s + float(f"0.{found['fraction'] or 0}"), HOUR_S if hours is None else DAY_S


def _with_colons(found: re.Match[str]) -> str:
    return f"{found[1]}:{found[2]}:{found[3]}.{found[4] or 0}"
