"""Spans of time with their units, as in "1 hour 30 minutes"."""

import re
from datetime import timedelta
from decimal import Decimal

# The seconds in each unit, and its spellings. A month has no fixed length.
UNITS = {
    604_800: ("week", "w", "wk", "wks", "weeks"),
    86_400: ("day", "d", "days"),
    3600: ("hour", "h", "hr", "hrs", "hours"),
    60: ("minute", "m", "min", "mins", "minutes"),
    1: ("second", "s", "sec", "secs", "seconds"),
}
_SECONDS_IN = {name: seconds for seconds, names in UNITS.items() for name in names}
_AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([a-z]+)(?:,? (?:and )?|,)?")
_CLOCK = re.compile(r"([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])")


def parse(text: str) -> timedelta | None:
    """None for what is ambiguous, as a bare number is, or 1:00: a minute or an hour."""
    spaced = " ".join(text.split())
    if re.search(r"[0-9] ?M\b", spaced):  # Some mean a month by that.
        return None
    spaced = _CLOCK.sub(r"\1h \2m \3s", spaced.lower().removeprefix("every "))
    amounts = _AMOUNT.findall(spaced)
    if not amounts or _AMOUNT.sub("", spaced) or any(u not in _SECONDS_IN for _, u in amounts):
        return None
    seconds = sum(Decimal(number) * _SECONDS_IN[unit] for number, unit in amounts)
    return timedelta(microseconds=int(seconds * 10**6)) if seconds < 10**13 else None


def in_words(span: timedelta) -> str:
    """Text that ``parse()`` reads back exactly."""
    left, parts = Decimal(span // timedelta.resolution) / 10**6, []
    for seconds, (name, *_others) in list(UNITS.items())[1:]:
        count, left = divmod(left, seconds) if seconds > 1 else (left, Decimal(0))
        if count:
            parts.append(f"{count.normalize():f} {name}{'' if count == 1 else 's'}")
    return " ".join(parts) or "0 seconds"
