"""Times as Django gives them: in UTC, or local and naive when ``USE_TZ`` is off."""

from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone


def from_epoch(seconds: float) -> datetime:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else as_django_gives(moment)


def as_django_gives(moment: datetime) -> datetime:
    if settings.USE_TZ:
        return moment.astimezone(UTC)
    return timezone.make_naive(moment, timezone.get_default_timezone())
