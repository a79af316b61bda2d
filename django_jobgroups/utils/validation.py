"""Checks for the values that settings, ``Meta`` and enqueue options have in common."""

import re
from datetime import UTC, datetime, timedelta

MAX_LABEL_LENGTH = 255
MAX_DELAY = timedelta(days=36_500)
# Python can hold a moment between these in any time zone.
EARLIEST = datetime(1, 1, 3, tzinfo=UTC)
LATEST = datetime(9999, 12, 29, tzinfo=UTC)


def check_label(what: str, value: object, *, blank: bool = False) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {value!r}.")
    if not value and not blank:
        raise ValueError(f"{what} must not be empty.")
    if len(value) > MAX_LABEL_LENGTH:
        raise ValueError(f"{what} has {len(value)} characters; the limit is {MAX_LABEL_LENGTH}.")
    if value != storable(value):
        raise ValueError(f"{what} holds a NUL or a lone surrogate: {value!r}.")


def check_queue(what: str, value: str) -> None:
    check_label(what, value)
    if "," in value or value != value.strip():
        # Otherwise --queues could not name it.
        raise ValueError(f"{what} must have no comma and no space at either end: {value!r}.")
    if "*" in value:
        raise ValueError(f"{what} is one exact name, and takes no wildcard: {value!r}.")


def check_integer(what: str, value: object, lowest: int, highest: int = 2**31 - 1) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be an integer, not {value!r}.")
    if not lowest <= value <= highest:
        raise ValueError(f"{what} must be between {lowest} and {highest}, not {value}.")


def check_priority(what: str, value: object) -> None:
    check_integer(what, value, -100, 100)


def check_rate(what: str, value: object) -> None:
    if not (
        isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,8}/([1-9][0-9]{0,3})?[smhd]", value)
    ):
        raise ValueError(
            f"{what} is {value!r}; write a rate such as '50/s', '100/10s', '10/m', '1/h' or '5/d'."
        )


def check_delay(what: str, value: object) -> None:
    if not isinstance(value, timedelta):
        raise TypeError(f"{what} must be a timedelta, not {value!r}.")
    if abs(value) > MAX_DELAY:
        raise ValueError(f"{what} must be within 100 years, not {value}.")


def check_period(what: str, value: timedelta) -> None:
    check_delay(what, value)
    if value <= timedelta(0):
        raise ValueError(f"{what} must be longer than zero.")


def check_moment(what: str, value: datetime) -> None:
    if not EARLIEST <= value <= LATEST:
        raise ValueError(
            f"{what} must be between {EARLIEST.date()} and {LATEST.date()}, not {value}."
        )


def storable(text: str) -> str:
    """Escape the characters that PostgreSQL's text type refuses."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
