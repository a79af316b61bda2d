"""The carrier of the active language and time zone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone, translation

from django_jobgroups.carriers.carrier import Carrier

MINUTE = timedelta(minutes=1)


class LocaleCarrier(Carrier):
    """It stores two keys of its own, as the manual of version 0.2.0 had projects do."""

    def _as_metadata(self, value: Any) -> dict[str, Any]:
        return dict(value)

    def _value_in(self, metadata: Mapping[str, Any]) -> Any:
        return {key: metadata[key] for key in ("language", "time_zone") if key in metadata} or None


def _capture() -> dict[str, Any]:
    zone = timezone.get_current_timezone()
    # A fixed offset has no name, and is stored in minutes.
    name = getattr(zone, "key", None) or (datetime.now(zone).utcoffset() or timedelta()) / MINUTE
    return {"language": translation.get_language(), "time_zone": name}


@contextmanager
def _enter(value: dict[str, Any] | None) -> Iterator[None]:
    language = (value or {}).get("language", settings.LANGUAGE_CODE)
    if isinstance(zone := (value or {}).get("time_zone"), int | float):
        zone = timezone.get_fixed_timezone(zone * MINUTE)
    with translation.override(language), timezone.override(zone):
        yield


locale: Carrier = LocaleCarrier("locale", capture=_capture, enter=_enter)
