"""When a cron expression is next due."""

from datetime import UTC, datetime
from difflib import get_close_matches
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from voltfold.grid_cases.errors import InputError

_FORM = 'give minute, hour, day of month, month and day of week, such as "0 2 * * *".'


def next_slot(cron: str, timezone: str, after: datetime) -> datetime:
    """In UTC, and strictly later than `after`."""
    # With a sixth field, cron dialects disagree on which one is the seconds.
    if len(cron.split()) != 5:
        raise InputError("cron", f"needs five fields; {_FORM}")
    try:
        slots = CronSim(cron, after.astimezone(_zone(timezone)))
    except CronSimError as error:
        raise InputError("cron", f"{str(error).lower()}; {_FORM}") from None
    # In the hour that repeats in autumn, a later time on the wall can be an earlier instant.
    for slot in slots:
        if slot.astimezone(UTC) > after:
            return slot.astimezone(UTC)
    raise InputError("cron", f"is never due; {_FORM}")


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        # Places only: the nearest abbreviation to CEST is EST, which is six hours away.
        places = sorted(zone for zone in available_timezones() if "/" in zone)
        like = [*get_close_matches(name, places, 1), "Europe/Berlin"][0]
        raise InputError(
            "timezone", f"{name!r} is not known; give an IANA name, such as {like!r} or 'UTC'."
        ) from None
