"""Ids, numbers, spans of time and lists of names, as people write and read them."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime, tzinfo
from difflib import get_close_matches
from typing import Any

from django.utils import timezone
from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

NAMES_SHOWN = 3


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,18}", text))


def label(group: Any) -> str:
    """A group's name with its id, since many groups may have one name."""
    return f"{group.name} #{group.pk}" if group.name else str(group)


def share_done(done: int, total: int | None) -> str:
    words = {"done": number(done), "total": number(total or 0)}
    return number(done) if total is None else _("%(done)s of %(total)s") % words


def number(value: int) -> str:
    return number_format(value, force_grouping=True)


def jobs(count: int) -> str:
    return ngettext("%s job", "%s jobs", count) % number(count)


def failed_jobs(count: int) -> str:
    return ngettext("%s failed job", "%s failed jobs", count) % number(count)


def groups(count: int) -> str:
    return ngettext("%s group", "%s groups", count) % number(count)


def duration(seconds: float) -> str:
    if seconds < 100:
        return _("%d s") % round(seconds)
    if seconds < 100 * 60:
        return _("%d min") % round(seconds / 60)
    if seconds < 48 * 3600:
        return _("%d h") % round(seconds / 3600)
    return _("%s days") % number(round(seconds / 86400))


def brief(seconds: float | None) -> str:
    """A span of time with two or three digits, for those that are often below a second."""
    if seconds is None:
        return ""
    if seconds >= 60:
        return (
            _("%s min") % number_format(f"{seconds / 60:.2g}")
            if seconds < 600
            else duration(seconds)
        )
    value, template = (seconds, _("%s s")) if seconds >= 0.9995 else (1000 * seconds, _("%s ms"))
    digits = 0 if value >= 10 else 1 if value >= 1 else 2
    return template % number_format(f"{round(value, digits):g}")


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return _("under 0.1%") if 0 < share < 0.001 else f"{number_format(f'{100 * share:.1f}')}%"


def moment(value: datetime, zone: tzinfo | None = None) -> str:
    """A moment in this time zone or the current one, which the text names."""
    aware = value if timezone.is_aware(value) else timezone.make_aware(value)
    return timezone.localtime(aware, zone).strftime("%Y-%m-%d %H:%M:%S %Z")


def rate(per_second: float) -> str:
    if per_second >= 1:
        return _("%s/s") % number(round(per_second))
    if per_second >= 1 / 60:
        return _("%d/min") % round(per_second * 60)
    return _("%s/h") % number_format(round(per_second * 3600, 1))


def some_of(names: Sequence[object], total: int | None = None) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(map(str, names[:NAMES_SHOWN]))
    more = (total or len(names)) - NAMES_SHOWN
    if more <= 0:
        return shown
    return _("%(names)s and %(count)s more") % {"names": shown, "count": number(more)}


def similar(given: str, names: Collection[str]) -> list[str]:
    """The names that may have been meant: without their module or namespace, or misspelt."""
    wanted = given.casefold()
    ends = (f".{wanted}", f"/{wanted}")
    found = [name for name in sorted(names) if f".{name}".casefold().endswith(ends)]
    return found or get_close_matches(given, names, n=1, cutoff=0.85)
